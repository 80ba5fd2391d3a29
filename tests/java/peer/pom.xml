<?xml version="1.0" encoding="UTF-8"?>
<!-- The Java side of the Rust client's tests, which build and run it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>halfmoon</groupId>
    <artifactId>java-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>peer</artifactId>

  <build>
    <directory>${project.basedir}/target</directory>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <includeScope>runtime</includeScope>
          <outputFile>${project.build.directory}/classpath</outputFile>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
