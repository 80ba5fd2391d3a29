<?xml version="1.0" encoding="UTF-8"?>
<!-- Three nodes under faults, with the stock client running transactions: `make test-faults`. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>halfmoon</groupId>
    <artifactId>java-tests</artifactId>
    <version>0</version>
  </parent>
  <artifactId>faults</artifactId>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
