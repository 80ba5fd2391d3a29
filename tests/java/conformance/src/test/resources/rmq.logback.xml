<?xml version="1.0" encoding="UTF-8"?>
<!-- Replaces the settings in rocketmq-tools, which log everything to the home directory. -->
<configuration>
  <appender name="file" class="org.apache.rocketmq.logging.ch.qos.logback.core.FileAppender">
    <file>${rocketmq.log.root}/client.log</file>
    <append>false</append>
    <encoder>
      <pattern>%d %p %m%n%ex{3}</pattern>
    </encoder>
  </appender>
  <root level="WARN">
    <appender-ref ref="file"/>
  </root>
</configuration>
