//! The name and meaning of every metric. `docs/monitoring.md` lists their labels.

use super::sheet::About;

macro_rules! metrics {
    ($($constant:ident $name:literal $help:literal)*) => {
        $(pub const $constant: About = ($name, $help);)*
    };
}

metrics! {
    MESSAGES_IN "rocketmq_messages_in_total" "Messages accepted"
    BYTES_IN "rocketmq_throughput_in_total" "Bytes of body accepted"
    MESSAGE_SIZE "rocketmq_message_size" "Bytes in the body of an accepted message"
    MESSAGES_OUT "rocketmq_messages_out_total" "Messages handed to consumers"
    BYTES_OUT "rocketmq_throughput_out_total" "Bytes of body handed to consumers"
    LAG "rocketmq_consumer_lag_messages" "Messages that a group has not consumed"
    LAG_AGE "rocketmq_consumer_lag_latency_milliseconds" "Age of the oldest unconsumed message"
    DIED "rocketmq_send_to_dlq_messages_total" "Messages that have become dead letters"
    HALVES "rocketmq_half_messages" "Transactions over a second old without a verdict, or in conflict"
    COMMITS "rocketmq_commit_messages_total" "Transactions committed"
    ROLLBACKS "rocketmq_rollback_messages_total" "Transactions rolled back"
    COMMIT_WAIT "rocketmq_finish_message_latency" "Seconds from a half to its commit"
    COMMIT_WAIT_WITH_UNIT "rocketmq_finish_message_latency_milliseconds"
        "Seconds, as in RocketMQ, from a half to its commit"
    PRODUCERS "rocketmq_producer_connections" "Connections that produce"
    CONSUMERS "rocketmq_consumer_connections" "Connections that consume for a group"
    PERMISSION "rocketmq_broker_permission" "6, for a broker that can be read and written"
    TOPICS "rocketmq_topic_number" "Topics"
    GROUPS "rocketmq_consumer_group_number" "Consumer groups"
    STORED "rocketmq_storage_size" "Bytes in the data directory"
    STORED_WITH_UNIT "rocketmq_storage_size_bytes" "Bytes in the data directory"
    OLDEST "rocketmq_storage_message_reserve_time_milliseconds" "Age of the oldest stored message"
    SCHEDULED "rocketmq_timing_messages" "Messages that wait for their time"
    TIMERS_LATE "rocketmq_timer_dequeue_lag" "Scheduled messages whose time has passed"
    TIMER_DELAY "rocketmq_timer_dequeue_latency_milliseconds" "How late the latest of those is"

    BUILD "halfmoon_build_info" "1, with the version as a label"
    STARTED "halfmoon_start_time_seconds" "When the process started"
    OPEN "halfmoon_open_transactions" "Transactions over a second old that are still being checked"
    PARKED "halfmoon_parked_transactions" "Transactions whose checks ran out"
    CONFLICTS "halfmoon_conflicting_transactions" "Transactions with contradicting verdicts"
    UNSETTLED_AGE "halfmoon_oldest_transaction_age_seconds" "Age of the oldest one without a verdict"
    DEAD_LETTERS "halfmoon_dead_letters" "Dead letters that nobody has dealt with"
    MEMBERS "halfmoon_group_connections" "A consumer group's connections, also when it has none"
    SYNCS "halfmoon_sync_duration_seconds" "Time to write and sync a batch"
    DISK_USED "halfmoon_disk_used_bytes" "Space taken on the data directory's disk"
    DISK_FREE "halfmoon_disk_free_bytes" "Space left on the data directory's disk"
    DISK_RESERVE "halfmoon_disk_reserve_bytes" "Space that sends must leave free"
    DISK_FULL "halfmoon_disk_full" "1 while sends are refused because the disk is nearly full"
    REFUSED_FOR_ROOM "halfmoon_disk_full_refusals_total" "Sends refused for that reason"
    KEPT "halfmoon_kept_records" "Records still needed although their part of the log is gone"
    KEPT_BYTES "halfmoon_kept_bytes" "Their size"
    LOST "halfmoon_expired_unconsumed_total" "Messages that expired before they were consumed"
    OVERLOADED "halfmoon_overloaded" "1 while sends are refused because the disk is behind"
    SPARE_NODES "halfmoon_cluster_spare_nodes" "Nodes that the cluster can lose and still serve"
    FINDINGS "halfmoon_doctor_findings" "What halfmoon doctor finds"
}
