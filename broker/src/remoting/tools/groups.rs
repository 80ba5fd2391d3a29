//! Consumer groups' settings.

use std::time::Duration;

use halfmoon_protocol::remoting::tools::GroupSettings;
use halfmoon_store::tables::GroupConfig;

use crate::remoting::{Reply, Session};
use crate::rules::ConfigureGroup;

impl Session {
    pub fn put_group(settings: GroupSettings) -> Reply {
        let delays = settings.retry_delays_ms().into_iter().flatten();
        let config = GroupConfig {
            max_redeliveries: settings.max_retries(),
            retry_ladder: delays.map(Duration::from_millis).collect(),
            paused: !settings.consume_enable,
        };
        Reply::ok_once_written(ConfigureGroup { group: settings.group_name, config })
    }
}
