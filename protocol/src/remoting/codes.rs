//! The numbers that name requests and the outcomes of responses.

/// What a request asks for.
pub mod request {
    pub const SEND: i16 = 10;
    pub const PULL: i16 = 11;
    pub const QUERY_BY_KEY: i16 = 12;
    pub const QUERY_OFFSET: i16 = 14;
    pub const COMMIT_OFFSET: i16 = 15;
    pub const PUT_TOPIC: i16 = 17;
    pub const OFFSET_AT_TIME: i16 = 29;
    pub const MAX_OFFSET: i16 = 30;
    pub const MIN_OFFSET: i16 = 31;
    pub const EARLIEST_STORE_TIME: i16 = 32;
    pub const VIEW_MESSAGE: i16 = 33;
    pub const HEARTBEAT: i16 = 34;
    pub const UNREGISTER: i16 = 35;
    pub const SEND_BACK: i16 = 36;
    pub const END_TRANSACTION: i16 = 37;
    pub const GROUP_MEMBERS: i16 = 38;
    pub const LOCK_QUEUES: i16 = 41;
    pub const UNLOCK_QUEUES: i16 = 42;
    pub const CHECK_SUBSCRIPTION: i16 = 46;
    pub const ROUTE: i16 = 105;
    pub const SEND_V2: i16 = 310;
    pub const SEND_BATCH: i16 = 320;
    pub const SEND_REPLY: i16 = 324;
    pub const SEND_REPLY_V2: i16 = 325;
    pub const LITE_PULL: i16 = 361;
    pub const RECALL: i16 = 370;

    // From operators' tools.
    pub const TOPIC_TABLE: i16 = 21;
    pub const CHANGE_SETTINGS: i16 = 25;
    pub const SETTINGS: i16 = 26;
    pub const RUNTIME_INFO: i16 = 28;
    pub const PUT_VALUE: i16 = 100;
    pub const GET_VALUE: i16 = 101;
    pub const DELETE_VALUE: i16 = 102;
    pub const CLUSTERS: i16 = 106;
    pub const PUT_GROUP: i16 = 200;
    pub const GROUP_TABLE: i16 = 201;
    pub const TOPIC_STATS: i16 = 202;
    pub const CONSUMERS: i16 = 203;
    pub const PRODUCERS: i16 = 204;
    pub const CLOSE_TO_PRODUCERS: i16 = 205;
    pub const TOPIC_NAMES: i16 = 206;
    pub const DELETE_GROUP: i16 = 207;
    pub const CONSUME_STATS: i16 = 208;
    pub const DELETE_TOPIC: i16 = 215;
    pub const DELETE_ROUTE: i16 = 216;
    pub const RESET_OFFSETS: i16 = 222;
    pub const TOPICS_OF_CLUSTER: i16 = 224;
    pub const READERS_OF_TOPIC: i16 = 300;
    pub const SYSTEM_ROUTES: i16 = 304;
    pub const SYSTEM_TOPICS: i16 = 305;
    pub const INSPECT_CONSUMER: i16 = 307;
    pub const CONSUME_DIRECTLY: i16 = 309;
    pub const COUNTER: i16 = 315;
    pub const ALL_CONSUME_STATS: i16 = 317;
    pub const NAME_SERVER_SETTINGS: i16 = 319;
    pub const RESUME_CHECKS: i16 = 323;
    pub const OPEN_TO_PRODUCERS: i16 = 327;
    pub const ALL_PRODUCERS: i16 = 328;
    pub const TOPIC_SETTINGS: i16 = 351;
    pub const GROUP_SETTINGS: i16 = 352;

    // From a broker to a name server.
    pub const REGISTER_BROKER: i16 = 103;
    pub const UNREGISTER_BROKER: i16 = 104;

    // From a broker to a client.
    pub const CHECK_TRANSACTION: i16 = 39;
    pub const MEMBERS_CHANGED: i16 = 40;
    pub const OFFSETS_RESET: i16 = 220;
    pub const PUSH_REPLY: i16 = 326;
}

/// How a request turned out.
pub mod response {
    pub const SUCCESS: i16 = 0;
    pub const SYSTEM_ERROR: i16 = 1;
    pub const SYSTEM_BUSY: i16 = 2;
    pub const NOT_SUPPORTED: i16 = 3;
    pub const FLUSH_DISK_TIMEOUT: i16 = 10;
    pub const REPLICA_NOT_AVAILABLE: i16 = 11;
    pub const FLUSH_REPLICA_TIMEOUT: i16 = 12;
    pub const MESSAGE_ILLEGAL: i16 = 13;
    pub const SERVICE_NOT_AVAILABLE: i16 = 14;
    pub const NO_PERMISSION: i16 = 16;
    pub const TOPIC_NOT_FOUND: i16 = 17;
    pub const PULL_NOTHING_NEW: i16 = 19;
    pub const PULL_NOTHING_MATCHED: i16 = 20;
    pub const PULL_OFFSET_MOVED: i16 = 21;
    pub const QUERY_NOT_FOUND: i16 = 22;
    pub const SUBSCRIPTION_INVALID: i16 = 23;
    pub const SUBSCRIPTION_NOT_FOUND: i16 = 24;
    pub const SUBSCRIPTION_NOT_LATEST: i16 = 25;
    pub const GROUP_NOT_FOUND: i16 = 26;
    pub const INVALID_PARAMETER: i16 = 29;
    pub const CONSUMER_NOT_ONLINE: i16 = 206;
    pub const CONSUMER_SILENT: i16 = 207;
    pub const FLOW_CONTROL: i16 = 215;
    pub const ILLEGAL_OPERATION: i16 = 604;
    pub const GO_AWAY: i16 = 1500;
}
