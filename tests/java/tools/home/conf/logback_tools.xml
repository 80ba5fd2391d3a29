<!-- mqadmin 4.x does not start without this file. -->
<configuration><root level="OFF"/></configuration>
