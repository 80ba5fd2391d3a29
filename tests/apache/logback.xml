<?xml version="1.0" encoding="UTF-8"?>
<!-- Everything to standard output, which scripts/apache-rocketmq keeps in one file for each JVM. -->
<configuration>
  <appender name="console" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level %logger - %message%n</pattern>
    </encoder>
  </appender>
  <root level="INFO">
    <appender-ref ref="console"/>
  </root>
</configuration>
