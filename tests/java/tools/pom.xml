<?xml version="1.0" encoding="UTF-8"?>
<!-- RocketMQ's own tools against Halfmoon, and a migration from a real Apache cluster. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>halfmoon</groupId>
    <artifactId>java-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>tools</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${rocketmq.version}</version>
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
          <!-- These tests mostly wait. -->
          <forkCount>2</forkCount>
          <systemPropertyVariables>
            <rocketmq.home.dir>${project.basedir}/home</rocketmq.home.dir>
            <rocketmq.client.rebalance.waitInterval>1000</rocketmq.client.rebalance.waitInterval>
            <junit.jupiter.execution.timeout.default>10 m</junit.jupiter.execution.timeout.default>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
