<?xml version="1.0" encoding="UTF-8"?>
<!-- What every Java suite needs: brokers to run against, and a way to wait. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>halfmoon</groupId>
    <artifactId>java-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>support</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.awaitility</groupId>
      <artifactId>awaitility</artifactId>
      <version>4.2.2</version>
    </dependency>
  </dependencies>
</project>
