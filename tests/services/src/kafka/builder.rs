use std::fs::read_to_string;
use std::net::SocketAddr;

use super::Kafka;
use crate::java::{self, Properties};
use crate::{Certificates, Sandbox, free_port, run};

const USERS: [&str; 2] = ["admin", "writer"];

const SINGLE_NODE: &[(&str, &str)] = &[
    ("process.roles", "broker,controller"),
    ("node.id", "1"),
    ("controller.listener.names", "CONTROLLER"),
    ("inter.broker.listener.name", "PLAINTEXT"),
    ("listener.security.protocol.map", "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,ROUTED:PLAINTEXT,SECURE:SASL_SSL"),
    ("auto.create.topics.enable", "false"),
    ("offsets.topic.num.partitions", "1"),
    ("offsets.topic.replication.factor", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
    // The node joins at a heartbeat, so frequent ones make it start sooner.
    ("broker.heartbeat.interval.ms", "250"),
    // After a kill, the node must wait this long before it may join again.
    ("broker.session.timeout.ms", "4000"),
    ("log.cleaner.dedupe.buffer.size", "8388608"),
    ("log.segment.delete.delay.ms", "0"),
];

/// How a [`Kafka`] is set up.
#[derive(Default)]
pub struct KafkaBuilder {
    settings: Properties,
    jvm_options: Option<String>,
    key_store_pem: Option<String>,
    routed: Option<(SocketAddr, SocketAddr)>,
}

impl KafkaBuilder {
    /// A line of `server.properties`.
    pub fn setting(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.set(key, value);
        self
    }

    /// Replaces the default options, which favour a quick start over speed.
    pub fn jvm_options(mut self, options: &str) -> Self {
        self.jvm_options = Some(options.to_owned());
        self
    }

    /// Adds a SASL_SSL listener for PLAIN, SCRAM and unsigned OAUTHBEARER tokens, with two users of [`Kafka::PASSWORD`]:
    /// `admin` may do anything, and `writer` may only describe and write topics whose names start with `granted.`.
    pub fn secured(mut self, certificates: &Certificates) -> Self {
        let files = [certificates.server_key(), certificates.server_cert()];
        self.key_store_pem = Some(files.map(|path| read_to_string(path).expect("cannot read a certificate")).concat());
        self
    }

    /// Adds a plaintext listener that its clients reach under another address.
    pub fn routed(mut self, listens_at: SocketAddr, reached_at: SocketAddr) -> Self {
        self.routed = Some((listens_at, reached_at));
        self
    }

    pub fn start(self) -> Kafka {
        let kafka = self.format(format!("127.0.0.1:{}", free_port()));
        kafka.start_again();
        if kafka.secure_brokers.is_some() {
            kafka.grant_to_writer(&["Describe", "Write"], "granted.");
        }
        kafka
    }

    /// Makes the node's files, and does not start it.
    pub(super) fn format(self, brokers: String) -> Kafka {
        let sandbox = Sandbox::new("kafka");
        let controller = format!("127.0.0.1:{}", free_port());
        let mut listeners = format!("PLAINTEXT://{brokers},CONTROLLER://{controller}");
        let mut properties = Properties::default();
        for (key, value) in SINGLE_NODE {
            properties.set(key, value);
        }
        let secure_brokers = self.key_store_pem.map(|pem| {
            let address = format!("localhost:{}", free_port());
            listeners += &format!(",SECURE://{address}");
            set_security(properties.set("ssl.keystore.location", sandbox.write("server.pem", pem).display()));
            address
        });
        if let Some((listens_at, reached_at)) = self.routed {
            properties.set("advertised.listeners", format!("{listeners},ROUTED://{reached_at}"));
            listeners += &format!(",ROUTED://{listens_at}");
        }
        properties
            .set("listeners", listeners)
            .set("controller.quorum.voters", format!("1@{controller}"))
            .set("log.dirs", sandbox.folder().join("data").display())
            .set_all(&self.settings);
        let config_file = sandbox.write("server.properties", properties.text());

        let mut format = Kafka::tool("kafka.tools.StorageTool");
        format.args(["format", "--cluster-id", "d2FrZWxpbmUtdGVzdGluZw", "--config"]).arg(&config_file);
        if secure_brokers.is_some() {
            format.args(USERS.into_iter().flat_map(|user| {
                [256, 512]
                    .map(|bits| format!("--add-scram=SCRAM-SHA-{bits}=[name={user},password={}]", Kafka::PASSWORD))
            }));
        }
        run(&mut format);

        let jvm_options = self.jvm_options.unwrap_or(java::QUICK_START.to_owned());
        Kafka { brokers, secure_brokers, config_file, jvm_options, idle: Default::default(), sandbox }
    }
}

fn set_security(properties: &mut Properties) {
    let plain_users = USERS.map(|user| format!(r#"user_{user}="{}""#, Kafka::PASSWORD)).join(" ");
    let plain = format!("org.apache.kafka.common.security.plain.PlainLoginModule required {plain_users};");
    let scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let unsigned_tokens = r#"org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="admin";"#;
    properties
        .set("ssl.keystore.type", "PEM")
        .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
        .set("listener.name.secure.oauthbearer.sasl.jaas.config", unsigned_tokens)
        // Ends a session when its token expires.
        .set("listener.name.secure.oauthbearer.connections.max.reauth.ms", 3_600_000)
        .set("listener.name.secure.plain.sasl.jaas.config", plain)
        .set("listener.name.secure.scram-sha-256.sasl.jaas.config", scram)
        .set("listener.name.secure.scram-sha-512.sasl.jaas.config", scram)
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS;User:admin");
}

impl Kafka {
    /// Lets the user `writer` of a secured broker do these things to the topics whose names start so.
    pub fn grant_to_writer(&self, operations: &[&str], topic_prefix: &str) {
        run(Self::tool("org.apache.kafka.tools.AclCommand")
            .args(["--bootstrap-server", self.brokers(), "--add", "--allow-principal", "User:writer"])
            .args(operations.iter().flat_map(|operation| ["--operation", operation]))
            .args(["--resource-pattern-type", "prefixed", "--topic", topic_prefix]));
    }
}
