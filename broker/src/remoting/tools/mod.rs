//! The requests of RocketMQ's tools: `mqadmin`, the dashboard and the exporter.

mod groups;
