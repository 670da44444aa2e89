//! Keeps a session's connections for its next query.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

pub trait Reusable {
    /// No answer is outstanding, and it holds no transaction or lock.
    fn is_reusable(&self) -> bool;
}

/// The most recently used comes last and is used next, so that the others age and are closed.
pub struct Idle<C>(Arc<Mutex<Vec<(C, Instant)>>>);

impl<C: Reusable> Idle<C> {
    pub fn new(connections: impl IntoIterator<Item = C>) -> Self {
        Self(Arc::new(Mutex::new(connections.into_iter().map(|connection| (connection, Instant::now())).collect())))
    }

    pub fn take(&self) -> Option<C> {
        self.0.lock().pop().map(|(connection, _)| connection)
    }

    pub fn close_older_than(&self, age: Duration) {
        self.0.lock().retain(|(_, since)| since.elapsed() < age);
    }

    pub fn lend(&self, connection: C) -> Lent<C> {
        Lent { connection: Some(connection), home: Self(self.0.clone()), permit: None }
    }
}

/// Goes back only if it is reusable. Otherwise it is closed, which ends its query, transaction and locks.
pub struct Lent<C: Reusable> {
    connection: Option<C>,
    home: Idle<C>,
    /// Released once the connection is back.
    pub permit: Option<OwnedSemaphorePermit>,
}

impl<C: Reusable> Deref for Lent<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.connection.as_ref().expect("present until dropped")
    }
}

impl<C: Reusable> DerefMut for Lent<C> {
    fn deref_mut(&mut self) -> &mut C {
        self.connection.as_mut().expect("present until dropped")
    }
}

impl<C: Reusable> Drop for Lent<C> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(C::is_reusable) {
            self.home.0.lock().push((connection, Instant::now()));
        }
    }
}
