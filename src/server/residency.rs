//! Which models are in memory.
//!
//! A request takes a [`Lease`] on its model, which can't be unloaded while one is alive. If the model
//! isn't loaded, the request joins a queue. One task serves that queue in order, and does all the
//! loading and unloading.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::http::StatusCode;
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::error::{ApiError, Result};
use super::eviction::{Candidate, Room, find_room};
use crate::config::ByteSize;
use crate::engine::Engine;
use crate::error::ErrorKind;
use crate::load::{self, Loader};
use crate::store::ResolvedModel;

/// How often idle times and waiting requests' deadlines are checked.
const TICK: Duration = Duration::from_millis(100);

/// A model that has been planned and exported, so that loading it only reads its files.
pub struct Loadable {
    pub name: String,
    pub source: ResolvedModel,
    pub loader: Loader,
}

/// A model with no role is on its way out, and is unloaded once it is idle.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Resident,
    OnDemand,
    /// It will be resident once the config that names it has taken effect.
    Incoming,
}

#[derive(Default)]
pub struct Residency {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    roles: Vec<(Arc<Loadable>, Role)>,
    idle_unload: Option<Duration>,
    loaded: Vec<Loaded>,
    queue: Vec<Waiter>,
    device_lost: bool,
}

struct Loaded {
    model: Arc<Loadable>,
    engine: Engine,
    /// When each lease began, the oldest first.
    leases: Vec<Instant>,
    last_used: Instant,
    /// A waiting request needs its memory, so new requests for it queue behind that one.
    is_yielding: bool,
}

struct Waiter {
    model: Arc<Loadable>,
    /// When it stops waiting for memory.
    deadline: Instant,
    reply: oneshot::Sender<Result<Lease>>,
}

/// Dropping a lease takes the state's lock, so these are sent only after that is released.
type Replies = Vec<(Waiter, Result<Lease>)>;

enum Chore {
    Load(Arc<Loadable>),
    Unload(Vec<Loaded>),
}

/// Keeps a model loaded. Drop whatever the engine has returned before dropping this.
pub struct Lease {
    engine: Engine,
    // Dropped last, so that no clone of an idle model's engine is left.
    _claim: Claim,
}

struct Claim {
    residency: Arc<Residency>,
    model: Arc<Loadable>,
    began: Instant,
}

impl Residency {
    /// Loads the model if need be. `patience` bounds the wait for memory, but not the load itself.
    pub async fn lease(
        self: &Arc<Self>,
        model: &Arc<Loadable>,
        patience: Duration,
    ) -> Result<Lease> {
        let (reply, granted) = oneshot::channel();
        {
            let mut state = self.state();
            if let Some(loaded) = state.available(model) {
                return Ok(loaded.lease(self));
            }
            let deadline = Instant::now() + patience;
            state.queue.push(Waiter { model: Arc::clone(model), deadline, reply });
        }
        self.changed.notify_one();
        granted.await.context("the server is stopping")?
    }

    /// Replaces every model's role.
    pub fn assign(&self, roles: Vec<(Arc<Loadable>, Role)>, idle_unload: Option<Duration>) {
        let mut state = self.state();
        (state.roles, state.idle_unload) = (roles, idle_unload);
    }

    pub fn expect(&self, model: &Arc<Loadable>) {
        self.state().roles.push((Arc::clone(model), Role::Incoming));
    }

    /// Reads from the model's engine if it is loaded, which doesn't count as using it.
    pub fn inspect<T>(&self, model: &Arc<Loadable>, read: impl FnOnce(&Engine) -> T) -> Option<T> {
        self.state().find(model).map(|loaded| read(&loaded.engine))
    }

    pub fn has_failed(&self) -> bool {
        let state = self.state();
        state.device_lost || state.loaded.iter().any(|loaded| loaded.engine.has_failed())
    }

    /// Serves the queue for ever.
    pub async fn run(self: Arc<Self>) {
        loop {
            let mut replies = Replies::new();
            let chore = self.state().next_chore(&self, &mut replies);
            send(replies);
            match chore {
                Some(Chore::Load(model)) => send(self.load(model).await),
                Some(Chore::Unload(models)) => drop(spawn_blocking(|| unload(models)).await),
                None => drop(timeout(TICK, self.changed.notified()).await),
            }
        }
    }

    /// Answers every request that waits for this model.
    async fn load(self: &Arc<Self>, model: Arc<Loadable>) -> Replies {
        let (began, own, name) = (Instant::now(), Arc::clone(&model), &model.name);
        let engine = spawn_blocking(move || Engine::with_loader(&own.source, own.loader.clone()));
        let engine = engine.await.unwrap_or_else(|panic| Err(panic.into()));
        if let Ok(plan) = engine.as_ref().map(Engine::plan) {
            let (provider, slots, memory) = (plan.provider, plan.slots, ByteSize(plan.total_bytes));
            let took = began.elapsed().as_secs_f64();
            tracing::info!("Loaded {name} on {provider} in {took:.1} s: {slots} slots in {memory}");
        }

        let mut state = self.state();
        let wants_it = |waiter: &mut Waiter| Arc::ptr_eq(&waiter.model, &model);
        let waiters = Vec::from_iter(state.queue.extract_if(.., wants_it));
        match engine {
            Ok(engine) => {
                let (leases, last_used) = (Vec::new(), Instant::now());
                let mut loaded = Loaded { model, engine, leases, last_used, is_yielding: false };
                let replies = waiters.into_iter().map(|it| (it, Ok(loaded.lease(self)))).collect();
                state.loaded.push(loaded);
                replies
            }
            Err(cause) => {
                state.device_lost |= ErrorKind::of(&cause) == ErrorKind::DeviceLost;
                let message = format!("can't load {name}: {cause:#}");
                let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message);
                waiters.into_iter().map(|waiter| (waiter, Err(error.clone()))).collect()
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn send(replies: Replies) {
    replies.into_iter().for_each(|(waiter, reply)| drop(waiter.reply.send(reply)));
}

fn unload(models: Vec<Loaded>) {
    for Loaded { model, engine, .. } in models {
        drop(engine);
        tracing::info!("Unloaded {}", model.name);
    }
}

impl State {
    fn find(&mut self, model: &Arc<Loadable>) -> Option<&mut Loaded> {
        self.loaded.iter_mut().find(|loaded| Arc::ptr_eq(&loaded.model, model))
    }

    fn available(&mut self, model: &Arc<Loadable>) -> Option<&mut Loaded> {
        self.find(model).filter(|loaded| !loaded.is_yielding)
    }

    fn role(&self, model: &Arc<Loadable>) -> Option<Role> {
        self.roles.iter().find(|(other, _)| Arc::ptr_eq(other, model)).map(|(_, role)| *role)
    }

    /// Goes through the queue in order. It answers the requests that need no loading or have waited
    /// too long, and gives the work for the first of the others that can have its memory.
    fn next_chore(&mut self, residency: &Arc<Residency>, replies: &mut Replies) -> Option<Chore> {
        self.loaded.iter_mut().for_each(|loaded| loaded.is_yielding = false);
        // Later requests must leave the memory in these pools to an earlier one.
        let (mut chore, mut claimed) = (None, Vec::new());
        for waiter in std::mem::take(&mut self.queue) {
            let (model, pool) = (&waiter.model, waiter.model.loader.plan.pool);
            if waiter.reply.is_closed() {
                continue;
            }
            if let Some(loaded) = self.available(model) {
                let lease = loaded.lease(residency);
                replies.push((waiter, Ok(lease)));
                continue;
            }
            if chore.is_none() && !claimed.contains(&pool) {
                match self.room_for(model) {
                    Room::Now(none) if none.is_empty() => {
                        chore = Some(Chore::Load(Arc::clone(model)))
                    }
                    Room::Now(idle) => chore = self.remove(&idle),
                    _ if Instant::now() > waiter.deadline => {
                        let cause = "busy models hold the memory for this one; try again shortly";
                        replies.push((waiter, Err(ApiError::busy(cause))));
                        continue;
                    }
                    Room::Soon(busy) => {
                        busy.into_iter().for_each(|at| self.loaded[at].is_yielding = true);
                        claimed.push(pool);
                    }
                    Room::NotYet => {}
                }
            }
            self.queue.push(waiter);
        }
        let unused = Vec::from_iter((0..self.loaded.len()).filter(|&at| self.is_unused(at)));
        chore.or_else(|| self.remove(&unused))
    }

    /// The indices are those of `loaded`.
    fn room_for(&self, model: &Arc<Loadable>) -> Room {
        let plan = &model.loader.plan;
        let taken = load::loaded_bytes().get(&plan.pool).copied().unwrap_or(0);
        let missing =
            (taken + plan.total_bytes).saturating_sub(plan.pool_bytes.unwrap_or(u64::MAX));
        // The plan leaves no room for a model of an earlier or a later config, so for the moment
        // that it is needed, it may take a resident model's.
        let is_planned = matches!(self.role(model), Some(Role::Resident | Role::OnDemand));
        let candidate = |loaded: &Loaded| {
            let is_resident = self.role(&loaded.model) == Some(Role::Resident);
            let own = &loaded.model.loader.plan;
            let helps = own.pool == plan.pool && !(is_resident && is_planned);
            Candidate {
                bytes: if helps { own.total_bytes } else { 0 },
                is_resident,
                last_used: loaded.last_used,
                busy_for: loaded.leases.first().map(Instant::elapsed),
            }
        };
        find_room(missing, &Vec::from_iter(self.loaded.iter().map(candidate)))
    }

    fn is_unused(&self, index: usize) -> bool {
        let Loaded { model, leases, last_used, .. } = &self.loaded[index];
        let has_idled = self.idle_unload.is_some_and(|most| last_used.elapsed() >= most);
        leases.is_empty() && self.role(model).is_none_or(|role| role == Role::OnDemand && has_idled)
    }

    fn remove(&mut self, indices: &[usize]) -> Option<Chore> {
        let mut chosen = (0..).map(|index| indices.contains(&index));
        let removed = Vec::from_iter(self.loaded.extract_if(.., |_| chosen.next() == Some(true)));
        (!removed.is_empty()).then_some(Chore::Unload(removed))
    }
}

impl Lease {
    pub fn engine(&self) -> &Engine {
        &self.engine
    }
}

impl Loaded {
    fn lease(&mut self, residency: &Arc<Residency>) -> Lease {
        let (began, model) = (Instant::now(), Arc::clone(&self.model));
        self.leases.push(began);
        self.last_used = began;
        let claim = Claim { residency: Arc::clone(residency), model, began };
        Lease { engine: self.engine.clone(), _claim: claim }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(loaded) = self.residency.state().find(&self.model)
            && let Ok(place) = loaded.leases.binary_search(&self.began)
        {
            loaded.leases.remove(place);
            loaded.last_used = Instant::now();
        }
        self.residency.changed.notify_one();
    }
}
