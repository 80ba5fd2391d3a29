# A cluster of three nodes on one machine. docs/install.md has the commands that start it.
#
# Clients reach it at ADDRESS, which is 127.0.0.1 unless .env says otherwise. A route names its
# node's broker port, so each node has its own, and is published under the same number.
name: halfmoon

x-node: &node
  image: halfmoon
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 45s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  secrets: [cluster-secret]

x-settings: &settings
  HALFMOON_CLUSTER: node1,node2,node3
  HALFMOON_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  HALFMOON_ADVERTISE: ${ADDRESS:-127.0.0.1}

services:
  node1:
    <<: *node
    environment:
      <<: *settings
      HALFMOON_BROKER_PORT: 10911
    ports:
      - ${ADDRESS:-127.0.0.1}:9876:9876
      - ${ADDRESS:-127.0.0.1}:10911:10911
      - ${ADDRESS:-127.0.0.1}:8081:8081
      - ${ADDRESS:-127.0.0.1}:9877:9877
    volumes: [node1:/var/lib/halfmoon]

  node2:
    <<: *node
    environment:
      <<: *settings
      HALFMOON_BROKER_PORT: 10921
    ports:
      - ${ADDRESS:-127.0.0.1}:19876:9876
      - ${ADDRESS:-127.0.0.1}:10921:10921
      - ${ADDRESS:-127.0.0.1}:18081:8081
      - ${ADDRESS:-127.0.0.1}:19877:9877
    volumes: [node2:/var/lib/halfmoon]

  node3:
    <<: *node
    environment:
      <<: *settings
      HALFMOON_BROKER_PORT: 10931
    ports:
      - ${ADDRESS:-127.0.0.1}:29876:9876
      - ${ADDRESS:-127.0.0.1}:10931:10931
      - ${ADDRESS:-127.0.0.1}:28081:8081
      - ${ADDRESS:-127.0.0.1}:29877:9877
    volumes: [node3:/var/lib/halfmoon]

volumes:
  node1:
  node2:
  node3:

secrets:
  cluster-secret:
    environment: CLUSTER_SECRET
