//! Shares a config's sources out among nodes, through a Kafka consumer group.
//!
//! Each source has an empty topic with one partition, and whoever is assigned that runs the source. The group only keeps
//! nodes out of each other's way. Should two run a source for a moment, its sinks' fences let just one of them commit.

mod member;
mod roll;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use wakeline_actors::{Fault, Lease, Tunable};

use self::member::Member;
use crate::sink::kafka::topics::{self, IfAbsent};
use crate::sink::{blocking, kafka};

const ROLL_INTERVAL: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub group: Group,
    pub sources: BTreeSet<String>,
}

#[derive(Clone, PartialEq)]
pub struct Group {
    pub name: String,
    pub node: String,
    pub session_timeout: Duration,
    pub kafka: kafka::Settings,
}

impl Group {
    fn topic(&self, source: &str) -> String {
        format!("_wakeline-owner.{}.{source}", self.name)
    }

    fn source_of<'a>(&self, topic: &'a str) -> Option<&'a str> {
        topic.strip_prefix(&self.topic(""))
    }
}

impl Settings {
    /// Blocks.
    pub fn prepare_topics(&self, if_absent: IfAbsent) -> Result<(), Fault> {
        let prepare =
            |source: &String| topics::describe_own(&self.group.kafka, &self.group.topic(source), &[], if_absent);
        self.sources.iter().try_for_each(|source| prepare(source).map(drop))
    }
}

/// Says that [`Cluster::owns`] has changed. The group waits until this is dropped, or `patience` is over.
pub struct Reassigned {
    pub patience: Duration,
    _done: std::sync::mpsc::Sender<()>,
}

#[derive(Clone, Default, Serialize, utoipa::ToSchema)]
#[schema(as = ClusterReport)]
pub struct Report {
    pub name: String,
    /// The one that answers.
    pub node: String,
    pub nodes: Vec<String>,
    /// Each source's node, if it has one.
    pub owners: BTreeMap<String, Option<String>>,
    /// Why this node is not in the group, or does not know who is.
    pub problem: Option<String>,
}

pub struct Cluster {
    settings: Tunable<Settings>,
    member: Mutex<Option<Arc<Member>>>,
    owned: Arc<Mutex<BTreeSet<String>>>,
    roll: Mutex<Result<roll::Roll, Fault>>,
    /// Why it could not join.
    failure: Mutex<Option<Fault>>,
    is_leaving: AtomicBool,
    left: Mutex<Option<oneshot::Receiver<()>>>,
}

impl Cluster {
    pub fn join(settings: Settings) -> (Arc<Self>, mpsc::UnboundedReceiver<Reassigned>) {
        let ((changes, changed), (has_left, left)) = (mpsc::unbounded_channel(), oneshot::channel());
        let cluster = Arc::new(Self {
            settings: Tunable::new(settings),
            member: Mutex::default(),
            owned: Arc::default(),
            roll: Mutex::new(Ok(roll::Roll::new())),
            failure: Mutex::default(),
            is_leaving: AtomicBool::new(false),
            left: Mutex::new(Some(left)),
        });
        let (own, calling, runtime) = (cluster.clone(), cluster.clone(), tokio::runtime::Handle::current());
        std::thread::spawn(move || {
            let _context = runtime.enter();
            own.stay_in_group(&changes);
            let _ = has_left.send(());
        });
        std::thread::spawn(move || calling.call_the_roll());
        (cluster, changed)
    }

    pub fn follow(&self, settings: Settings) {
        self.settings.set(settings);
    }

    pub fn owns(&self, source: &str) -> bool {
        self.owned.lock().contains(source)
    }

    pub fn lease(self: &Arc<Self>, source: &str) -> Arc<dyn Lease> {
        Arc::new(SourceLease { cluster: self.clone(), source: source.to_owned() })
    }

    /// So that the others need not wait for its session to time out.
    pub async fn leave(&self) {
        self.is_leaving.store(true, SeqCst);
        let left = self.left.lock().take();
        if let Some(left) = left {
            let _ = tokio::time::timeout(LEAVE_TIMEOUT, left).await;
        }
    }

    pub fn report(&self) -> Report {
        let (settings, roll) = (self.settings.get(), self.roll.lock().clone());
        let (Group { name, node, .. }, members) = (settings.group.clone(), roll.as_deref().unwrap_or_default());
        let owner = |source: &String| {
            let topic = settings.group.topic(source);
            let other = members.iter().find(|(_, topics)| topics.contains(&topic)).map(|(node, _)| node);
            (source.clone(), if self.owns(source) { Some(node.clone()) } else { other.cloned() })
        };
        let (owners, nodes) = (settings.sources.iter().map(owner).collect(), members.iter().map(|(node, _)| node));
        let nodes: Vec<_> = nodes.cloned().collect();
        let problem = match (&roll, nodes.contains(&node), self.failure.lock().clone()) {
            (Ok(_), true, _) => None,
            (.., Some(fault)) => Some(fault.message),
            (Err(fault), ..) => Some(fault.message.clone()),
            (Ok(_), false, None) => Some("this node is joining the group".into()),
        };
        Report { name, node, nodes, owners, problem }
    }

    fn stay_in_group(&self, changes: &mpsc::UnboundedSender<Reassigned>) {
        let mut subscribed = None;
        while !self.is_leaving.load(SeqCst) {
            let settings = self.settings.get();
            // Leaving calls back, so it does not happen under the lock.
            let outdated = self.member.lock().take_if(|member| *member.group() != settings.group);
            subscribed.take_if(|_| outdated.is_some());
            drop(outdated);
            let outcome = self.member(&settings.group, changes).and_then(|member| {
                if subscribed.as_ref() != Some(&settings) {
                    // The sources that it has go on meanwhile.
                    member.poll()?;
                    settings.prepare_topics(IfAbsent::Create)?;
                    member.subscribe(&settings.sources)?;
                    subscribed = Some(settings.clone());
                }
                member.poll()
            });
            if let Err(fault) = outcome {
                if self.failure.lock().replace(fault.clone()).as_ref() != Some(&fault) {
                    tracing::warn!("cluster: {fault}");
                }
                std::thread::sleep(Duration::from_millis(250));
            }
        }
        let member = self.member.lock().take();
        drop(member);
    }

    fn member(&self, group: &Group, changes: &mpsc::UnboundedSender<Reassigned>) -> Result<Arc<Member>, Fault> {
        match &mut *self.member.lock() {
            Some(member) => Ok(member.clone()),
            none => Ok(none.insert(Arc::new(Member::new(group, self.owned.clone(), changes.clone())?)).clone()),
        }
    }

    fn call_the_roll(&self) {
        while !self.is_leaving.load(SeqCst) {
            let member = self.member.lock().clone();
            if let Some(member) = member {
                let roll = roll::call(&member);
                if roll.iter().flatten().any(|(node, _)| *node == member.group().node) {
                    self.failure.lock().take();
                }
                *self.roll.lock() = roll;
            }
            std::thread::sleep(ROLL_INTERVAL);
        }
    }
}

struct SourceLease {
    cluster: Arc<Cluster>,
    source: String,
}

#[async_trait]
impl Lease for SourceLease {
    async fn confirm(&self) -> Result<(), Fault> {
        let (member, source) = (self.cluster.member.lock().clone(), self.source.clone());
        let member = member.ok_or_else(|| Fault::transient("this node is not in the cluster's group"))?;
        blocking(move || member.confirm(&source)).await
    }
}
