use std::thread;

use rdkafka::consumer::Consumer;

use super::{Kafka, REQUEST_TIMEOUT};
use crate::wait::PATIENCE;
use crate::{Proxy, free_port, java};

const NODES: usize = 3;

const SETTINGS: &[(&str, &str)] = &[
    ("listener.security.protocol.map", "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT"),
    ("default.replication.factor", "3"),
    ("min.insync.replicas", "2"),
    ("offsets.topic.replication.factor", "3"),
    ("transaction.state.log.num.partitions", "3"),
    ("transaction.state.log.replication.factor", "3"),
    ("transaction.state.log.min.isr", "2"),
    // A node that fails is replaced within seconds, and leads again soon after it is back.
    ("broker.heartbeat.interval.ms", "500"),
    ("broker.session.timeout.ms", "3000"),
    ("replica.lag.time.max.ms", "3000"),
    ("replica.socket.timeout.ms", "3000"),
    ("replica.fetch.backoff.ms", "200"),
    ("controller.socket.timeout.ms", "3000"),
    ("request.timeout.ms", "5000"),
    ("leader.imbalance.check.interval.seconds", "15"),
    ("initial.broker.registration.timeout.ms", "300000"),
    ("num.network.threads", "1"),
    ("num.io.threads", "2"),
    ("background.threads", "2"),
];

/// A restart is most of what a node costs, and much of that is checking classes and writing the log.
const LEAN_JVM: &str = "-Xms256m -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote \
                        -Dorg.slf4j.simpleLogger.defaultLogLevel=warn";

/// Three nodes, each a broker and a controller. Every topic is on all of them, and a write needs two.
pub struct KafkaCluster {
    pub nodes: Vec<Kafka>,
    /// One for each node. Only the clients of [`Self::proxied_brokers`] pass through them.
    pub proxies: Vec<Proxy>,
}

impl KafkaCluster {
    pub fn start() -> Self {
        let controllers = [(); NODES].map(|()| format!("127.0.0.1:{}", free_port()));
        let voters: Vec<String> = (1..).zip(&controllers).map(|(id, address)| format!("{id}@{address}")).collect();
        let start_node = |index: usize| {
            let (direct, behind_proxy) = (format!("127.0.0.1:{}", free_port()), free_port());
            let (proxy, controller) = (Proxy::start(behind_proxy), &controllers[index]);
            let listeners = |port| format!("PLAINTEXT://{direct},CONTROLLER://{controller},PROXIED://127.0.0.1:{port}");
            let node = SETTINGS
                .iter()
                .fold(Kafka::builder(), |builder, (key, value)| builder.setting(key, value))
                .jvm_options(&format!("{} {LEAN_JVM}", java::QUICK_START))
                .setting("node.id", index + 1)
                .setting("controller.quorum.voters", voters.join(","))
                .setting("listeners", listeners(behind_proxy))
                .setting("advertised.listeners", listeners(proxy.port()))
                .format(direct);
            node.start_again();
            node.wait_for_peers();
            (node, proxy)
        };
        // None gets ready without a majority.
        let (nodes, proxies) = thread::scope(|scope| {
            let starts: Vec<_> = (0..NODES).map(|index| scope.spawn(move || start_node(index))).collect();
            starts.into_iter().map(|start| start.join().expect("a Kafka node did not start")).unzip()
        });
        Self { nodes, proxies }
    }

    pub fn proxied_brokers(&self) -> String {
        self.proxies.iter().map(|proxy| format!("127.0.0.1:{}", proxy.port())).collect::<Vec<_>>().join(",")
    }
}

impl Kafka {
    fn wait_for_peers(&self) {
        self.with_consumer(|consumer| {
            self.sandbox.wait_until("every node has joined", PATIENCE, || {
                (consumer.fetch_metadata(None, REQUEST_TIMEOUT).ok()?.brokers().len() == NODES).then_some(())
            })
        });
    }
}
