//! What our actors add to actix: handlers that await in order, and a watcher who learns of every exit, panic and stall.

#[cfg(not(test))]
mod failpoint;
#[cfg(not(test))]
pub(crate) mod host;
mod probe;
mod scope;

use std::sync::Arc;
use std::time::Duration;

use actix::dev::channel::{AddressReceiver, channel};
use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio::sync::oneshot;

pub use probe::ActorKind;
pub(crate) use probe::Probe;
pub(crate) use scope::Scope;

use crate::Fault;
#[cfg(test)]
pub(crate) use crate::simulation::host::{self, failpoint};

/// An actor's state and behaviour. Each message is one step, which must end within the stall timeout:
/// a longer wait belongs in [`Address::post`].
pub(crate) trait Role: Sized + Unpin + 'static {
    type Message: Send + 'static;

    /// An error ends the actor, and with it every actor of its scope.
    async fn handle(&mut self, message: Self::Message) -> Result<(), Fault>;
}

pub(crate) type Reply<T> = oneshot::Sender<T>;
/// The reply to a request that may fail.
pub(crate) type Answer<T> = Reply<Result<T, Fault>>;

struct Letter<M>(M);

impl<M> actix::Message for Letter<M> {
    type Result = ();
}

pub(crate) struct Address<M: Send + 'static> {
    recipient: Recipient<Letter<M>>,
    scope: Scope,
    pub probe: Arc<Probe>,
}

impl<M: Send> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { recipient: self.recipient.clone(), scope: self.scope.clone(), probe: self.probe.clone() }
    }
}

impl<M: Send> Address<M> {
    /// A message to an actor that has ended is dropped: its supervisor is already replacing it.
    pub fn send(&self, message: M) {
        self.probe.enqueue();
        self.recipient.do_send(Letter(message));
    }

    pub fn ask<T, F>(&self, message: F) -> impl Future<Output = Result<T, Fault>> + use<M, T, F>
    where
        F: FnOnce(Reply<T>) -> M,
    {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply));
        let kind = self.probe.kind;
        async move { answer.await.map_err(|_| Fault::transient(format!("the {kind:?} is restarting"))) }
    }

    /// Runs a task on this actor's behalf: its error or panic is the actor's. Call it on the actor's thread.
    pub fn spawn(&self, task: impl Future<Output = Result<(), Fault>> + 'static) {
        self.scope.watch(self.probe.clone(), task);
    }

    /// Sends this actor the message that `task` ends with.
    pub fn post(&self, task: impl Future<Output = M> + 'static) {
        let address = self.clone();
        self.spawn(async move {
            address.send(task.await);
            Ok(())
        });
    }

    pub fn send_after(&self, delay: Duration, message: M) {
        self.post(async move {
            tokio::time::sleep(delay).await;
            message
        });
    }
}

/// An actor that can be addressed but does not run yet, so that actors can be built knowing each other.
pub(crate) struct Mailbox<R: Role> {
    address: Address<R::Message>,
    receiver: AddressReceiver<Running<R>>,
}

impl<R: Role> Mailbox<R> {
    pub fn new(scope: &Scope, kind: ActorKind, name: impl Into<String>) -> Self {
        let (sender, receiver) = channel(0);
        let recipient = Addr::<Running<R>>::new(sender).recipient();
        Self { address: Address { recipient, scope: scope.clone(), probe: scope.probe(kind, name.into()) }, receiver }
    }

    pub fn address(&self) -> Address<R::Message> {
        self.address.clone()
    }

    /// Runs the actor on the calling thread.
    pub fn start(self, role: R) -> Address<R::Message> {
        let actor = Running { role: Some(role), address: self.address.clone() };
        let running = Context::with_receiver(self.receiver).into_future(actor);
        self.address.spawn(async {
            running.await;
            Err(Fault::transient("the actor stopped unasked"))
        });
        self.address
    }
}

struct Running<R: Role> {
    /// Lent to the handler in progress.
    role: Option<R>,
    address: Address<R::Message>,
}

impl<R: Role> Actor for Running<R> {
    type Context = Context<Self>;
}

impl<R: Role> Handler<Letter<R::Message>> for Running<R> {
    type Result = ();

    fn handle(&mut self, Letter(message): Letter<R::Message>, context: &mut Context<Self>) {
        let mut role = self.role.take().expect("`wait` keeps the mailbox shut until the role is back");
        let probe = self.address.probe.clone();
        probe.dequeue();
        let step = async move {
            let outcome = probe.step(role.handle(message)).await;
            (role, outcome)
        };
        context.wait(step.into_actor(self).map(|(role, outcome), actor, context| {
            actor.role = Some(role);
            if let Err(fault) = outcome {
                actor.address.scope.fail(&actor.address.probe, fault);
                context.terminate();
            }
        }));
    }
}
