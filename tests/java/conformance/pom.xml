<?xml version="1.0" encoding="UTF-8"?>
<!--
  What the Java client can observe of a broker. It runs on Halfmoon, or with -Dbroker=apache on
  Apache RocketMQ 5. Where the two differ on purpose, a case asserts what each does.
-->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>halfmoon</groupId>
    <artifactId>java-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>conformance</artifactId>

  <dependencies>
    <dependency>
      <groupId>halfmoon</groupId>
      <artifactId>support</artifactId>
      <version>0</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${rocketmq.version}</version>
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
          <!-- Cases mostly wait, so they all run side by side in one JVM, on one broker. -->
          <reuseForks>true</reuseForks>
          <systemPropertyVariables>
            <junit.jupiter.execution.parallel.enabled>true</junit.jupiter.execution.parallel.enabled>
            <junit.jupiter.execution.parallel.mode.default>concurrent</junit.jupiter.execution.parallel.mode.default>
            <junit.jupiter.execution.parallel.config.strategy>fixed</junit.jupiter.execution.parallel.config.strategy>
            <junit.jupiter.execution.parallel.config.fixed.parallelism>12</junit.jupiter.execution.parallel.config.fixed.parallelism>
            <junit.jupiter.execution.timeout.default>5 m</junit.jupiter.execution.timeout.default>
            <com.rocketmq.remoting.client.worker.size>1</com.rocketmq.remoting.client.worker.size>
            <com.rocketmq.remoting.client.connect.timeout>60000</com.rocketmq.remoting.client.connect.timeout>
            <rocketmq.client.rebalance.waitInterval>2000</rocketmq.client.rebalance.waitInterval>
            <rocketmq.client.rebalance.lockInterval>2000</rocketmq.client.rebalance.lockInterval>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>client-4</id>
      <activation>
        <property>
          <name>rocketmq.version</name>
          <value>4.9.8</value>
        </property>
      </activation>
      <build>
        <plugins>
          <plugin>
            <artifactId>maven-compiler-plugin</artifactId>
            <configuration>
              <testExcludes>
                <testExclude>**/Client5Test.java</testExclude>
              </testExcludes>
            </configuration>
          </plugin>
        </plugins>
      </build>
    </profile>
  </profiles>
</project>
