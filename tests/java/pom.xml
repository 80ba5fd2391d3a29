<?xml version="1.0" encoding="UTF-8"?>
<!--
  Tests written against the unmodified Java client.

    mvn test -pl MODULE -am -Drocketmq.version=4.9.8    run one module on one client
    mvn spotless:apply                                  format
-->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>halfmoon</groupId>
  <artifactId>java-tests</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <modules>
    <module>peer</module>
    <module>support</module>
    <module>conformance</module>
    <module>spring</module>
    <module>flash-sale</module>
    <module>load</module>
    <module>faults</module>
    <module>tools</module>
    <module>patterns</module>
    <module>grpc</module>
  </modules>

  <properties>
    <rocketmq.version>5.5.1</rocketmq.version>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>5.11.4</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <!-- One for each client, so that classes compiled against one never run against another. -->
    <directory>${project.basedir}/target/${rocketmq.version}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <proc>none</proc>
          <compilerArgs>
            <arg>-Xlint:all</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.2</version>
        <configuration>
          <argLine>-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC</argLine>
          <!-- The client reads its system properties once, so each class gets a JVM. -->
          <reuseForks>false</reuseForks>
          <systemPropertyVariables>
            <halfmoon.root>${project.basedir}/../../..</halfmoon.root>
            <halfmoon.scratch>${project.build.directory}/brokers</halfmoon.scratch>
            <rocketmq.version>${rocketmq.version}</rocketmq.version>
            <rocketmq.client.localOffsetStoreDir>${project.build.directory}/offsets</rocketmq.client.localOffsetStoreDir>
            <!-- The 4.x client's log settings, then the 5.x client's. -->
            <rocketmq.client.logRoot>${project.build.directory}/client-logs</rocketmq.client.logRoot>
            <rocketmq.client.logLevel>WARN</rocketmq.client.logLevel>
            <rocketmq.log.root>${project.build.directory}/client-logs</rocketmq.log.root>
            <rocketmq.log.level>WARN</rocketmq.log.level>
          </systemPropertyVariables>
        </configuration>
      </plugin>
      <plugin>
        <groupId>com.diffplug.spotless</groupId>
        <artifactId>spotless-maven-plugin</artifactId>
        <version>2.46.1</version>
        <configuration>
          <java>
            <googleJavaFormat>
              <version>1.28.0</version>
            </googleJavaFormat>
          </java>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
