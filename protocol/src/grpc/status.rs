//! How a call went. It travels inside an ordinary reply, whose gRPC status is OK.

#[derive(Clone, PartialEq, prost::Message)]
pub struct Status {
    #[prost(enumeration = "Code", tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// Only codes that every SDK knows, since Rust's panics at any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Code {
    Unspecified = 0,
    Ok = 20000,
    MultipleResults = 30000,
    BadRequest = 40000,
    IllegalAccessPoint = 40001,
    IllegalTopic = 40002,
    IllegalConsumerGroup = 40003,
    IllegalMessageTag = 40004,
    IllegalMessageKey = 40005,
    IllegalMessageGroup = 40006,
    IllegalMessagePropertyKey = 40007,
    InvalidTransactionId = 40008,
    IllegalMessageId = 40009,
    IllegalFilterExpression = 40010,
    IllegalInvisibleTime = 40011,
    IllegalDeliveryTime = 40012,
    InvalidReceiptHandle = 40013,
    MessagePropertyConflictWithType = 40014,
    UnrecognizedClientType = 40015,
    MessageCorrupted = 40016,
    ClientIdRequired = 40017,
    Unauthorized = 40100,
    Forbidden = 40300,
    MessageNotFound = 40401,
    TopicNotFound = 40402,
    ConsumerGroupNotFound = 40403,
    PayloadTooLarge = 41300,
    MessageBodyTooLarge = 41301,
    PreconditionFailed = 42800,
    TooManyRequests = 42900,
    MessagePropertiesTooLarge = 43101,
    InternalServerError = 50001,
    NotImplemented = 50100,
}

impl Status {
    pub fn ok() -> Self {
        Self { code: Code::Ok.into(), message: String::new() }
    }

    pub fn is_ok(&self) -> bool {
        self.code() == Code::Ok
    }

    /// The status of a reply whose entries have `statuses`, which is all that most SDKs look at.
    pub fn of_all<'a>(mut statuses: impl Iterator<Item = &'a Self>) -> Self {
        let first = statuses.next().cloned().unwrap_or_else(Self::ok);
        if statuses.all(|status| status.code == first.code) {
            return first;
        }
        Self { code: Code::MultipleResults.into(), message: "see each entry's status".into() }
    }
}

/// Every reply has its status as field 1, so this is also how any call is refused.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StatusReply {
    #[prost(message, required, tag = "1")]
    pub status: Status,
}
