globalWhiteRemoteAddresses:
  - 10.10.103.*

accounts:
  - accessKey: operations
    secretKey: a-secret-that-is-long-enough
    admin: true

  - accessKey: checkout
    secretKey: 01234567
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: SUB
    topicPerms:
      - orders=PUB|SUB
      - refunds=SUB

  # Everything but one topic, which no grant can say.
  - accessKey: analytics
    secretKey: "another secret, long enough"
    whiteRemoteAddress: 192.168.1.*
    defaultTopicPerm: SUB
    topicPerms:
      - salaries=DENY
      - orders=SUB
      - stock=sub
    groupPerms:
      - reports=SUB

  - accessKey: checkout
    secretKey: the-second-definition
    admin: true
