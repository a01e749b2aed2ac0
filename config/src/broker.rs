//! A broker's settings. One that Kafka also has keeps Kafka's name, meaning and default.

use std::{path::PathBuf, time::Duration};

use alluvion_protocol::{Address, NodeId};

use crate::{
    Assignor, ClientAuth, Encryption, Endpoint, LogFormat, LogLevel, Mechanism, MigrationPolicy,
    Protocol, Secret, Seed, Setting, StorageMode,
    listeners::*,
    registry::registry,
    value::{duration, list, number, optional, size, *},
};

const MAX: i64 = i64::MAX;
const MAX_INT: i64 = i32::MAX as i64;

registry! {
    Settings {
        /// The folder for the Raft log, the metastore's view and scratch files.
        data_dir: PathBuf = "data.dir", "alluvion-data", parsed;
        /// The bucket: `s3://bucket/prefix`, `gs://...`, `az://...` or a local path. If not set,
        /// the folder `bucket` in the data directory.
        store: Option<String> = "store", "", optional(location);
        /// The storage class that every upload to S3 or GCS asks for. If not set, the bucket's default.
        store_class: Option<String> = "store.class", "", optional(parsed);
        /// The encryption that every upload to S3 asks for: `AES256`, `aws:kms` or `aws:kms:dsse`. If not
        /// set, the bucket's default.
        store_encryption: Option<Encryption> = "store.encryption", "", optional(parsed);
        /// The KMS key that uploads to S3 ask for. It implies `store.encryption=aws:kms`.
        store_kms_key: Option<String> = "store.kms.key.id", "", optional(parsed);
        /// Where Kafka clients connect: `HOST:PORT`, or one or more `NAME://HOST:PORT` between
        /// commas. A listener without a name is called `PLAINTEXT`.
        listen: Vec<Endpoint> = "listen", "127.0.0.1:9092", list(endpoint);
        /// The addresses that each listener's clients are told to use, in the same form. One without
        /// a name is the first listener's. If not set, those of `listen`.
        advertise: Option<Vec<Endpoint>> = "advertise", "", optional(list(endpoint));
        /// Where the console, `/healthz`, `/readyz` and `/metrics` are served.
        admin_listen: Address = "admin.listen", "127.0.0.1:9644", parsed;
        /// Where the [schema registry](schemas.md) is served at the root, besides `/registry` of `admin.listen`.
        registry_listen: Option<Address> = "registry.listen", "", optional(parsed);
/// Another REST catalog, that [tables are published to](tables.md#your-own-catalog).
        catalog_uri: Option<String> = "iceberg.catalog.uri", "", optional(location);
        /// The warehouse that the other catalog is asked for.
        catalog_warehouse: Option<String> = "iceberg.catalog.warehouse", "", optional(parsed);
        /// The tables' namespace in the other catalog.
        catalog_namespace: String = "iceberg.catalog.namespace", "alluvion", parsed;
        /// A bearer token for the other catalog.
        catalog_token: Option<Secret> = "iceberg.catalog.token", "", optional(secret);
        /// Or else an OAuth 2 client for it.
        catalog_client: Option<String> = "iceberg.catalog.client.id", "", optional(parsed);
        /// That client's secret.
        catalog_client_secret: Option<Secret> = "iceberg.catalog.client.secret", "", optional(secret);
        /// Where that client gets its tokens. If not set, from the catalog itself.
        catalog_oauth_uri: Option<String> = "iceberg.catalog.oauth.uri", "", optional(location);
        /// The scope that it asks for.
        catalog_oauth_scope: String = "iceberg.catalog.oauth.scope", "catalog", parsed;
        /// Serve the console.
        console: bool = "console.enable", "true", flag;
        /// More names that the console may be opened by without TLS, between commas. Addresses,
        /// `localhost` and the hosts of `advertise` always work.
        console_hosts: Option<Vec<String>> = "console.hosts", "", optional(list(host_name));
        /// This broker's id in the cluster.
        node_id: NodeId = "node.id", "1", node_id;
        /// Where other brokers connect. Off loopback, it needs `cluster.secret`.
        peer_listen: Address = "peer.listen", "127.0.0.1:9093", parsed;
        /// The address that other brokers are told to use. If not set, this broker's own entry in
        /// `seeds`, or else `peer.listen`.
        peer_advertise: Option<Address> = "peer.advertise", "", optional(parsed);
        /// Brokers to form a cluster with, or to join through: `ID@HOST:PORT,...`.
        seeds: Vec<Seed> = "seeds", "", seeds;
        /// This broker's zone. A partition's replicas are spread over racks.
        rack: Option<String> = "rack", "", optional(parsed);
        /// The secret that brokers prove to each other. It cannot be given by `--set`.
        cluster_secret: Option<Secret> = "cluster.secret", "", optional(secret);
        /// A file of such secrets, one a line. The first is proved and all are accepted. Changes
        /// need no restart.
        cluster_secret_file: Option<PathBuf> = "cluster.secret.file", "", optional(parsed);
        /// On an empty data directory: rebuild the cluster from its bucket, in the place of this
        /// incarnation. Once that is done, it has no effect.
        restore: Option<u32> = "restore", "", optional(number(1..=MAX_INT));
        /// The least severe messages to log: `error`, `warn`, `info` or `debug`.
        log_level: LogLevel = "logging.level", "info", parsed;
        /// `text`, or `json` for one object a line. Logs go to standard error.
        log_format: LogFormat = "logging.format", "text", parsed;
        /// The largest push of a client's metrics.
        telemetry_max_bytes: usize = "telemetry.max.bytes", "1MiB", size(1..=4 << 20);
        /// The most series of clients' metrics that `/metrics` shows. Further ones are dropped.
        telemetry_max_series: usize = "telemetry.max.series", "10000", number(0..=1_000_000);
        /// The most topics whose rates `/metrics` shows. It takes the busiest.
        metrics_max_topics: usize = "metrics.max.topics", "500", number(0..=1_000_000);
        /// The memory that the broker keeps within. If not set, half the limit of its container or
        /// systemd unit, or 1 GiB without one.
        memory_limit_bytes: Option<u64> = "memory.limit.bytes", "", optional(size(128 << 20..=MAX));

        /// The zones of the clients that come through these listeners: `LISTENER:ZONE,...`. It must be
        /// the same on every broker.
        listener_zones: Option<Vec<(String, String)>> = "listener.zones", "", optional(list(listener_zone));

        /// The default for a topic's `storage.mode`. If not set, a cluster that 0.1.0 created has `object`.
        storage_mode: StorageMode = "storage.mode", "object-first", parsed;
        /// The most that this broker lets go inline for producers that L0 holds back. Unlimited if not set.
        inline_max_bytes_per_second: Option<u64> = "storage.inline.max.bytes.per.second", "", optional(size(0..=MAX));
        /// While the broker is sent less than this, its topics in `auto` mode go inline.
        auto_bytes_per_second: u64 = "storage.auto.bytes.per.second", "512KiB", size(0..=MAX);

        /// `NAME:PROTOCOL,...`, for listeners that are not named after their protocol: `PLAINTEXT`,
        /// `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
        protocol_map: Option<Vec<(String, Protocol)>> = "listener.security.protocol.map", "", optional(list(named_protocol));
        /// Allow a listener off loopback that lets clients in without a login.
        allow_anonymous: bool = "allow.anonymous", "false", flag;
        /// The PEM file with this broker's certificate chain. Changes to TLS files need
        /// no restart.
        certificate: Option<PathBuf> = "ssl.certificate.location", "", optional(parsed);
        /// The PEM file with its private key. If not set, the certificate's file.
        key: Option<PathBuf> = "ssl.key.location", "", optional(parsed);
        /// The PEM file with the authorities that sign the certificates of clients and peers.
        authorities: Option<PathBuf> = "ssl.ca.location", "", optional(parsed);
        /// In the place of the first two: a PKCS #12 or PEM file with the key and its chain.
        key_store: Option<PathBuf> = "ssl.keystore.location", "", optional(parsed);
        /// That file's password.
        key_store_password: Option<Secret> = "ssl.keystore.password", "", optional(secret);
        /// The password of an encrypted PEM key.
        key_password: Option<Secret> = "ssl.key.password", "", optional(secret);
        /// The certificate chain itself, as PEM text.
        inline_chain: Option<String> = "ssl.keystore.certificate.chain", "", optional(parsed);
        /// Its key, as PEM text.
        inline_key: Option<Secret> = "ssl.keystore.key", "", optional(secret);
        /// In the place of `ssl.ca.location`: a PKCS #12 or PEM file with the authorities.
        trust_store: Option<PathBuf> = "ssl.truststore.location", "", optional(parsed);
        /// That file's password.
        trust_store_password: Option<Secret> = "ssl.truststore.password", "", optional(secret);
        /// The authorities themselves, as PEM text.
        inline_authorities: Option<String> = "ssl.truststore.certificates", "", optional(parsed);
        /// How a certificate's subject becomes a user's name: `RULE:PATTERN/REPLACEMENT/[LU]` or
        /// `DEFAULT`, between commas.
        principal_rules: String = "ssl.principal.mapping.rules", "DEFAULT", parsed;
        /// Whether clients of an `SSL` listener show a certificate: `none`, `requested` or
        /// `required`.
        client_auth: ClientAuth = "ssl.client.auth", "none", parsed;
        /// Use mutual TLS between brokers. All must agree.
        peer_tls: bool = "peer.ssl", "false", flag;
        /// Serve the admin port over TLS.
        admin_tls: bool = "admin.ssl", "false", flag;
        /// As `ssl.client.auth`, for the admin port.
        admin_client_auth: ClientAuth = "admin.ssl.client.auth", "none", parsed;
        /// If not set, `SCRAM-SHA-256` and `SCRAM-SHA-512`; under TLS also `PLAIN`, and
        /// `OAUTHBEARER` if there is a JWKS.
        mechanisms: Option<Vec<Mechanism>> = "sasl.enabled.mechanisms", "", optional(list(parsed));
        /// The keys that sign tokens: an `https:` or `file:` URL, or `http:` on loopback.
        jwks_url: Option<String> = "sasl.oauthbearer.jwks.endpoint.url", "", optional(parsed);
        /// How often they are fetched again. A token with an unknown key also has them fetched.
        jwks_refresh: Duration = "sasl.oauthbearer.jwks.endpoint.refresh.ms", "1h", duration(100);
        /// A token's `iss`. Required with a JWKS.
        token_issuer: Option<String> = "sasl.oauthbearer.expected.issuer", "", optional(parsed);
        /// A token's `aud` must have one of these. If not set, a token must have no `aud`.
        token_audiences: Option<Vec<String>> = "sasl.oauthbearer.expected.audience", "", optional(list(parsed));
        /// The claim that names the user.
        token_subject_claim: String = "sasl.oauthbearer.sub.claim.name", "sub", parsed;
        /// How far the issuer's clock may be from the broker's.
        token_clock_skew_seconds: i64 = "sasl.oauthbearer.clock.skew.seconds", "30", number(0..=MAX_INT);
        /// A SASL client must log in again this often. At 0, only when its token expires.
        max_reauth: Duration = "connections.max.reauth.ms", "0", duration(0);
        /// How long a failed login waits for its answer.
        failed_login_delay: Duration = "connection.failed.authentication.delay.ms", "100", duration(0);
        /// A superuser to create, unless the cluster has already been given one this way.
        bootstrap_user: Option<String> = "bootstrap.user", "", optional(parsed);
        /// That user's password. It cannot be given by `--set`.
        bootstrap_password: Option<Secret> = "bootstrap.password", "", optional(secret);
        /// A file with that password.
        bootstrap_password_file: Option<PathBuf> = "bootstrap.password.file", "", optional(parsed);
        /// More users to whom ACLs do not apply: `User:NAME;User:NAME`.
        super_users: Vec<String> = "super.users", "", users;
        /// Let everyone use a resource that has no ACL at all.
        allow_without_acl: bool = "allow.everyone.if.no.acl.found", "false", flag;
        /// The most client connections. If not set, one for each 32 KiB of `memory.limit.bytes`.
        /// The limit on open files may lower it.
        max_connections: Option<usize> = "max.connections", "", optional(number(1..=MAX_INT));
        /// The most client connections from one address.
        max_connections_per_ip: usize = "max.connections.per.ip", "2147483647", number(1..=MAX_INT);
        /// The most connections that are accepted in a second. Further ones wait.
        max_connection_rate: u32 = "max.connection.creation.rate", "2147483647", number(1..=MAX_INT);
        /// A connection with no request under way is closed after this long.
        max_idle: Duration = "connections.max.idle.ms", "10m", duration(1);

        /// The longest that a batch waits for others before its L0 object is uploaded.
        window: Duration = "l0.window.ms", "250", duration(1);
        /// The longest that an inline batch waits before it is copied to an L0 object.
        write_behind: Duration = "l0.write.behind.ms", "1000", duration(10);
        /// A window closes once it holds this much.
        window_bytes: usize = "l0.window.bytes", "4MiB", size(1..=256 << 20);
        /// Close a window when input pauses, if a PUT has been saved up.
        window_early_close: bool = "l0.window.early.close", "true", flag;
        /// A partition with less than this in a round shares an L1 file. At 0, none is shared.
        l1_file_min_bytes: u64 = "l1.file.min.bytes", "8MiB", size(0..=256 << 20);
        /// How often L0 is rewritten into L1.
        reconciler_interval: Duration = "reconciler.interval.ms", "30s", duration(10);
        /// The most L0 that one round takes, and half the cap on scratch files. A round starts
        /// early once this much waits.
        reconciler_round_bytes: u64 = "reconciler.round.bytes", "4GiB", size(1..=MAX);
        /// The metastore's partitions. Only read when the cluster is created.
        metastore_partitions: u32 = "metastore.partitions", "4", number(1..=256);
        /// How often metadata that has changed is written to the bucket.
        checkpoint_interval: Duration = "metastore.checkpoint.interval.ms", "30s", duration(10);
        /// How long an object that is no longer needed stays, for readers still using it.
        gc_grace: Duration = "gc.grace.ms", "5m", duration(0);
        /// How often the bucket is listed for late and failed uploads.
        gc_sweep_interval: Duration = "gc.sweep.interval.ms", "1h", duration(100);
        /// How often the files of the Raft log are rid of what it has dropped, such as inline
        /// records that are in L1. Each time copies what is live, unless nothing has been written.
        raft_erase_interval: Duration = "raft.erase.interval.ms", "5m", duration(100);

        /// How often retention and compaction look for work.
        retention_check_interval: Duration = "log.retention.check.interval.ms", "5m", duration(1);
        /// How long after a start they first do, if that is sooner.
        initial_task_delay: Duration = "log.initial.task.delay.ms", "30s", duration(0);
        /// The most that compaction reads in a second, on average.
        compaction_bytes_per_second: u64 = "compaction.bytes.per.second", "128MiB", size(1024..=MAX);
        /// The most memory for the keys of one pass of key compaction, at about 29 bytes each. It is
        /// never more than 5% of `memory.limit.bytes`.
        dedupe_buffer_bytes: usize = "log.cleaner.dedupe.buffer.size", "128MiB", size(1024..=MAX);
        /// A search fragment that holds removed records is rewritten once it is this old.
        search_purge_delay: Duration = "search.purge.delay.ms", "30m", duration(0);
        /// The default for a topic's `cleanup.policy`.
        cleanup_policy: String = "log.cleanup.policy", "delete", parsed;
        /// The default for a topic's `retention.ms`.
        retention_ms: String = "log.retention.ms", "604800000", parsed;
        /// The default for a topic's `retention.bytes`.
        retention_bytes: String = "log.retention.bytes", "-1", parsed;
        /// The default for a topic's `segment.ms`.
        segment_ms: String = "log.roll.ms", "604800000", parsed;
        /// The default for a topic's `delete.retention.ms`.
        delete_retention_ms: String = "log.cleaner.delete.retention.ms", "86400000", parsed;
        /// The default for a topic's `min.cleanable.dirty.ratio`.
        dirty_ratio: String = "log.cleaner.min.cleanable.ratio", "0.5", parsed;
        /// The default for a topic's `min.compaction.lag.ms`.
        min_lag_ms: String = "log.cleaner.min.compaction.lag.ms", "0", parsed;
        /// The default for a topic's `max.compaction.lag.ms`.
        max_lag_ms: String = "log.cleaner.max.compaction.lag.ms", "9223372036854775807", parsed;

        /// Create a topic when a client asks for the metadata of one that does not exist.
        auto_create_topics: bool = "auto.create.topics.enable", "true", flag;
        /// Allow topics to be deleted.
        delete_topics: bool = "delete.topic.enable", "true", flag;
        /// The partitions of a topic that is created without a count.
        num_partitions: i32 = "num.partitions", "1", number(1..=100_000);
        /// The replicas of a topic that is created without a count. If not set, 3, or as many as
        /// the cluster has members; such topics gain replicas as it grows.
        replication_factor: Option<i16> = "default.replication.factor", "", optional(number(1..=32_767));
        /// Hand each partition back to its preferred leader once that broker has caught up.
        auto_leader_rebalance: bool = "auto.leader.rebalance.enable", "true", flag;
        /// The default for a topic's `max.message.bytes`.
        message_max_bytes: usize = "message.max.bytes", "1048588", size(0..=MAX_INT);
        /// The default for a topic's `message.timestamp.type`.
        timestamp_type: String = "log.message.timestamp.type", "CreateTime", parsed;
        /// The default for a topic's `message.timestamp.before.max.ms`.
        timestamp_before_max_ms: i64 = "log.message.timestamp.before.max.ms", "9223372036854775807", number(0..=MAX);
        /// The default for a topic's `message.timestamp.after.max.ms`.
        timestamp_after_max_ms: i64 = "log.message.timestamp.after.max.ms", "3600000", number(0..=MAX);
        /// The default for a topic's `compression.type`.
        compression_type: String = "compression.type", "producer", parsed;
        /// How long a partition remembers the sequences of an idle producer.
        producer_expiration: Duration = "producer.id.expiration.ms", "1d", duration(1);
        /// The largest request, up to 6.5% of `memory.limit.bytes`. A larger one closes its connection.
        request_max_bytes: usize = "socket.request.max.bytes", "100MiB", size(1..=MAX_INT);
        /// The most that one fetch returns, unless its first batch is larger.
        fetch_max_bytes: usize = "fetch.max.bytes", "55MiB", size(1024..=1 << 30);

        /// The partitions of the internal topic that holds groups and their offsets. Only read when
        /// the first group is looked up.
        offsets_partitions: usize = "offsets.topic.num.partitions", "50", number(1..=1000);
        /// How long an offset is kept once no member of its group reads its topic.
        offsets_retention_minutes: i64 = "offsets.retention.minutes", "10080", number(1..=MAX_INT);
        /// How often expired offsets, and groups with neither members nor offsets, are removed.
        offsets_retention_check_interval: Duration = "offsets.retention.check.interval.ms", "10m", duration(1);
        /// The most characters of metadata that may be committed with an offset.
        offset_metadata_max_bytes: usize = "offset.metadata.max.bytes", "4096", size(0..=32_767);
        /// How long an empty classic group waits for more members before it assigns.
        group_initial_rebalance_delay: Duration = "group.initial.rebalance.delay.ms", "3s", duration(0);
        /// The shortest session that a classic member may ask for.
        group_min_session_timeout: Duration = "group.min.session.timeout.ms", "6s", duration(0);
        /// The longest session that a classic member may ask for.
        group_max_session_timeout: Duration = "group.max.session.timeout.ms", "30m", duration(1);
        /// The most members in a classic group.
        group_max_size: usize = "group.max.size", "2147483647", number(1..=MAX_INT);
        /// How long a member that speaks the consumer protocol may be silent.
        consumer_session_timeout: Duration = "group.consumer.session.timeout.ms", "45s", duration(1);
        /// How often such a member is told to send a heartbeat.
        consumer_heartbeat_interval: Duration = "group.consumer.heartbeat.interval.ms", "5s", duration(1);
        /// The least time between two assignments of a group that runs the consumer protocol.
        consumer_assignment_interval: Duration = "group.consumer.assignment.interval.ms", "1s", duration(0);
        /// The most members in a group that runs the consumer protocol.
        consumer_max_size: usize = "group.consumer.max.size", "2147483647", number(1..=MAX_INT);
        /// The assignors that members may ask for. The first is the default.
        consumer_assignors: Vec<Assignor> = "group.consumer.assignors", "uniform,range", list(parsed);
        /// Which way a group with members may change protocol: `bidirectional`, `upgrade`,
        /// `downgrade` or `disabled`.
        consumer_migration_policy: MigrationPolicy = "group.consumer.migration.policy", "bidirectional", parsed;
        /// The least that a group may set its `consumer.session.timeout.ms` to.
        min_consumer_session_timeout: Duration = "group.consumer.min.session.timeout.ms", "45s", duration(1);
        /// The most that a group may set its `consumer.session.timeout.ms` to.
        max_consumer_session_timeout: Duration = "group.consumer.max.session.timeout.ms", "60s", duration(1);
        /// The least that a group may set its `consumer.heartbeat.interval.ms` to.
        min_consumer_heartbeat_interval: Duration = "group.consumer.min.heartbeat.interval.ms", "5s", duration(1);
        /// The most that a group may set its `consumer.heartbeat.interval.ms` to.
        max_consumer_heartbeat_interval: Duration = "group.consumer.max.heartbeat.interval.ms", "15s", duration(1);
        /// The least that a group may set its `consumer.assignment.interval.ms` to.
        min_consumer_assignment_interval: Duration = "group.consumer.min.assignment.interval.ms", "0", duration(0);
        /// The most that a group may set its `consumer.assignment.interval.ms` to.
        max_consumer_assignment_interval: Duration = "group.consumer.max.assignment.interval.ms", "15s", duration(0);

        /// How long a member of a share group may be silent.
        share_session_timeout: Duration = "group.share.session.timeout.ms", "45s", duration(1);
        /// How often such a member is told to send a heartbeat.
        share_heartbeat_interval: Duration = "group.share.heartbeat.interval.ms", "5s", duration(1);
        /// The least time between two assignments of a share group.
        share_assignment_interval: Duration = "group.share.assignment.interval.ms", "1s", duration(0);
        /// The least that a group may set its `share.session.timeout.ms` to.
        min_share_session_timeout: Duration = "group.share.min.session.timeout.ms", "45s", duration(1);
        /// The most that a group may set its `share.session.timeout.ms` to.
        max_share_session_timeout: Duration = "group.share.max.session.timeout.ms", "60s", duration(1);
        /// The least that a group may set its `share.heartbeat.interval.ms` to.
        min_share_heartbeat_interval: Duration = "group.share.min.heartbeat.interval.ms", "5s", duration(1);
        /// The most that a group may set its `share.heartbeat.interval.ms` to.
        max_share_heartbeat_interval: Duration = "group.share.max.heartbeat.interval.ms", "15s", duration(1);
        /// The least that a group may set its `share.assignment.interval.ms` to.
        min_share_assignment_interval: Duration = "group.share.min.assignment.interval.ms", "0", duration(0);
        /// The most that a group may set its `share.assignment.interval.ms` to.
        max_share_assignment_interval: Duration = "group.share.max.assignment.interval.ms", "15s", duration(0);
        /// The most members in a share group.
        share_max_size: usize = "group.share.max.size", "200", number(1..=1000);
        /// How long a member of a share group has a record to itself.
        share_lock_duration: Duration = "group.share.record.lock.duration.ms", "30s", duration(1000);
        /// The least that a group may set its `share.record.lock.duration.ms` to.
        min_share_record_lock_duration: Duration = "group.share.min.record.lock.duration.ms", "15s", duration(1000);
        /// The most that a group may set its `share.record.lock.duration.ms` to.
        max_share_record_lock_duration: Duration = "group.share.max.record.lock.duration.ms", "60s", duration(1000);
        /// How often a share group delivers a record before it gives up on it.
        share_delivery_limit: u8 = "group.share.delivery.count.limit", "5", number(2..=25);
        /// The least that a group may set its `share.delivery.count.limit` to.
        min_share_delivery_count_limit: u8 = "group.share.min.delivery.count.limit", "2", number(2..=25);
        /// The most that a group may set its `share.delivery.count.limit` to.
        max_share_delivery_count_limit: u8 = "group.share.max.delivery.count.limit", "10", number(2..=25);
        /// How far a share group reads in a partition past its oldest record that is not done.
        share_max_locks: u32 = "group.share.partition.max.record.locks", "2000", number(100..=10_000);
        /// The least that a group may set its `share.partition.max.record.locks` to.
        min_share_partition_max_record_locks: u32 = "group.share.min.partition.max.record.locks", "100", number(100..=10_000);
        /// The most that a group may set its `share.partition.max.record.locks` to.
        max_share_partition_max_record_locks: u32 = "group.share.max.partition.max.record.locks", "4000", number(100..=10_000);
        /// The most share sessions on one broker. Each member has one on each broker that it reads from.
        share_max_sessions: usize = "group.share.max.share.sessions", "2000", number(1..=MAX_INT);
        /// Create a share group's topic for dead letters if it does not exist.
        creates_dead_letter_topics: bool = "errors.deadletterqueue.auto.create.topics.enable", "false", flag;
        /// What the name of a topic for dead letters must begin with.
        dead_letter_prefix: Option<String> = "errors.deadletterqueue.topic.name.prefix", "dlq.", optional(parsed);

        /// How long a member of a streams group may be silent.
        streams_session_timeout: Duration = "group.streams.session.timeout.ms", "45s", duration(1);
        /// How often such a member is told to send a heartbeat.
        streams_heartbeat_interval: Duration = "group.streams.heartbeat.interval.ms", "5s", duration(1);
        /// The least time between two assignments of a streams group.
        streams_assignment_interval: Duration = "group.streams.assignment.interval.ms", "1s", duration(0);
        /// The least that a group may set its `streams.session.timeout.ms` to.
        min_streams_session_timeout: Duration = "group.streams.min.session.timeout.ms", "45s", duration(1);
        /// The most that a group may set its `streams.session.timeout.ms` to.
        max_streams_session_timeout: Duration = "group.streams.max.session.timeout.ms", "60s", duration(1);
        /// The least that a group may set its `streams.heartbeat.interval.ms` to.
        min_streams_heartbeat_interval: Duration = "group.streams.min.heartbeat.interval.ms", "5s", duration(1);
        /// The most that a group may set its `streams.heartbeat.interval.ms` to.
        max_streams_heartbeat_interval: Duration = "group.streams.max.heartbeat.interval.ms", "15s", duration(1);
        /// The least that a group may set its `streams.assignment.interval.ms` to.
        min_streams_assignment_interval: Duration = "group.streams.min.assignment.interval.ms", "0", duration(0);
        /// The most that a group may set its `streams.assignment.interval.ms` to.
        max_streams_assignment_interval: Duration = "group.streams.max.assignment.interval.ms", "15s", duration(0);
        /// The most members in a streams group.
        streams_max_size: usize = "group.streams.max.size", "2147483647", number(1..=MAX_INT);
        /// How long an empty streams group waits for more members before it assigns.
        streams_initial_delay: Duration = "group.streams.initial.rebalance.delay.ms", "3s", duration(0);
        /// How many standbys each task with state gets.
        streams_standbys: usize = "group.streams.num.standby.replicas", "0", number(0..=100);
        /// The most that a group may set its `streams.num.standby.replicas` to.
        max_streams_standbys: usize = "group.streams.max.standby.replicas", "2", number(0..=100);
        /// The client tags in which a task's standbys should differ from it, between commas.
        streams_tags: Option<Vec<String>> = "group.streams.rack.aware.assignment.tags", "", optional(list(parsed));

        /// The longest timeout that a producer may ask for its transactions.
        transaction_max_timeout: Duration = "transaction.max.timeout.ms", "15m", duration(1);
        /// How often transactions that have timed out are aborted, and expired ids removed.
        transaction_check_interval: Duration = "transaction.abort.timed.out.transaction.cleanup.interval.ms", "10s", duration(1);
        /// How long a transactional id is kept after its last use.
        transactional_id_expiration: Duration = "transactional.id.expiration.ms", "7d", duration(1);
    }
}

impl Settings {
    pub fn named(name: &str) -> Option<&'static Setting> {
        Self::ALL.iter().find(|setting| setting.name == name)
    }

    /// The value of one of [`Self::ALL`], as Kafka would report it.
    pub fn value(&self, name: &str) -> String {
        let default = || Self::named(name).map(|setting| setting.plain(setting.default));
        self.given.get(name).cloned().or_else(default).unwrap_or_default()
    }

    pub fn connection_limit(&self) -> usize {
        self.max_connections.unwrap_or((self.memory_bytes() >> 15) as usize)
    }

    pub fn store_location(&self) -> String {
        self.store.clone().unwrap_or_else(|| self.data_dir.join("bucket").display().to_string())
    }

    /// Whether the bucket is a folder in the data directory, so that the two are lost together.
    pub fn has_bucket_in_data_dir(&self) -> bool {
        let (store, absolute) = (self.store_location(), |path| std::path::absolute(path).ok());
        let folders = absolute(PathBuf::from(&store)).zip(absolute(self.data_dir.clone()));
        let is_inside = folders.is_some_and(|(bucket, data)| bucket.starts_with(data));
        is_inside && !store.contains("://") && !store.contains("..")
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_limit_bytes.unwrap_or(1 << 30)
    }
}
