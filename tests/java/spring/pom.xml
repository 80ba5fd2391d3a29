<?xml version="1.0" encoding="UTF-8"?>
<!-- An application on the Spring Boot starter. It runs on Halfmoon, or with -Dbroker=apache on Apache. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>halfmoon</groupId>
    <artifactId>java-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>spring</artifactId>

  <properties>
    <!-- The client that this starter ships with. -->
    <rocketmq.version>5.3.2</rocketmq.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-spring-boot-starter</artifactId>
      <version>2.3.6</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>halfmoon</groupId>
      <artifactId>support</artifactId>
      <version>0</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.assertj</groupId>
      <artifactId>assertj-core</artifactId>
      <version>3.27.3</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <systemPropertyVariables>
            <rocketmq.client.rebalance.waitInterval>1000</rocketmq.client.rebalance.waitInterval>
            <junit.jupiter.execution.timeout.default>5 m</junit.jupiter.execution.timeout.default>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
