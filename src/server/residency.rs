//! Which models are in memory.
//!
//! A request takes a [`Lease`] on its model, which can't be unloaded while one is alive. If the model
//! isn't loaded, the request joins a queue. One task serves that queue in order, and does all the
//! loading and unloading.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::http::StatusCode;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::changes::Changes;
use super::error::{ApiError, Result};
use super::eviction::{Candidate, LONG_REQUEST, Room, find_room};
use crate::config::ByteSize;
use crate::engine::{Engine, Vitals};
use crate::error::ErrorKind;
use crate::load::{self, Loader};
use crate::plan::Plan;
use crate::store::ResolvedModel;

/// A model that has been planned and exported, so that loading it only reads its files. It is
/// unloaded once nothing refers to it.
pub struct Loadable {
    pub name: String,
    pub source: ResolvedModel,
    pub loader: Loader,
    pub vitals: Arc<Vitals>,
    pub changes: Changes,
}

/// A model with no role belongs to an earlier or a later config.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Resident,
    OnDemand,
}

#[derive(Default)]
pub struct Residency {
    state: Mutex<State>,
    pub changes: Changes,
}

#[derive(Default)]
struct State {
    roles: Vec<(Arc<Loadable>, Role)>,
    idle_unload: Option<Duration>,
    loaded: Vec<Loaded>,
    queue: Vec<Waiter>,
}

struct Loaded {
    model: Weak<Loadable>,
    name: String,
    plan: Plan,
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
                return Ok(loaded.lease(self, model));
            }
            let deadline = Instant::now() + patience;
            state.queue.push(Waiter { model: Arc::clone(model), deadline, reply });
        }
        self.changes.announce();
        granted.await.context("the server is stopping")?
    }

    /// Replaces every model's role.
    pub fn assign(&self, roles: Vec<(Arc<Loadable>, Role)>, idle_unload: Option<Duration>) {
        let mut state = self.state();
        (state.roles, state.idle_unload) = (roles, idle_unload);
        self.changes.announce();
    }

    /// Blocks until the model, if it is idle, has been unloaded.
    pub fn unload(&self, model: &Arc<Loadable>) {
        let is_it = |loaded: &mut Loaded| loaded.is(model) && loaded.leases.is_empty();
        let removed = Vec::from_iter(self.state().loaded.extract_if(.., is_it));
        unload(removed);
        self.changes.announce();
    }

    /// Reads from the model's engine if it is loaded, which doesn't count as using it.
    pub fn inspect<T>(&self, model: &Arc<Loadable>, read: impl FnOnce(&Engine) -> T) -> Option<T> {
        self.state().find(model).map(|loaded| read(&loaded.engine))
    }

    pub fn has_failed(&self) -> bool {
        self.state().roles.iter().any(|(model, _)| model.vitals.has_failed())
    }

    pub async fn failure(&self) {
        self.changes.until(|| self.has_failed().then_some(())).await;
    }

    /// Serves the queue for ever.
    pub async fn run(self: Arc<Self>) {
        let mut changes = self.changes.subscribe();
        loop {
            let (mut replies, now) = (Replies::new(), Instant::now());
            let chore = self.state().next_chore(&self, &mut replies);
            send(replies);
            match chore {
                Some(Chore::Load(model)) => send(self.load(model).await),
                Some(Chore::Unload(models)) => drop(spawn_blocking(|| unload(models)).await),
                None => {
                    let patience = self.state().until_next_deadline(now);
                    let _ = timeout(patience, changes.changed()).await;
                }
            }
        }
    }

    /// Answers every request that waits for this model.
    async fn load(self: &Arc<Self>, model: Arc<Loadable>) -> Replies {
        let (began, own, name) = (Instant::now(), Arc::clone(&model), &model.name);
        let engine = spawn_blocking(move || {
            Engine::with_vitals(&own.source, own.loader.clone(), Arc::clone(&own.vitals))
        });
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
                let mut loaded = Loaded {
                    model: Arc::downgrade(&model),
                    name: name.clone(),
                    plan: model.loader.plan.clone(),
                    engine,
                    leases,
                    last_used,
                    is_yielding: false,
                };
                let replies =
                    waiters.into_iter().map(|it| (it, Ok(loaded.lease(self, &model)))).collect();
                state.loaded.push(loaded);
                replies
            }
            Err(cause) => {
                if ErrorKind::of(&cause) == ErrorKind::DeviceLost {
                    model.vitals.fail();
                }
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
    for Loaded { name, engine, .. } in models {
        drop(engine);
        tracing::info!("Unloaded {name}");
    }
}

impl State {
    fn find(&mut self, model: &Arc<Loadable>) -> Option<&mut Loaded> {
        self.loaded.iter_mut().find(|loaded| loaded.is(model))
    }

    fn available(&mut self, model: &Arc<Loadable>) -> Option<&mut Loaded> {
        self.find(model).filter(|loaded| !loaded.is_yielding)
    }

    fn role(&self, loaded: &Loaded) -> Option<Role> {
        self.roles.iter().find(|(model, _)| loaded.is(model)).map(|(_, role)| *role)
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
                let lease = loaded.lease(residency, model);
                replies.push((waiter, Ok(lease)));
                continue;
            }
            if chore.is_none() && !claimed.contains(&pool) {
                match self.room_for(model) {
                    Room::Now(none) if none.is_empty() => {
                        chore = Some(Chore::Load(Arc::clone(model)))
                    }
                    Room::Now(idle) => chore = self.remove(&idle),
                    _ if Instant::now() >= waiter.deadline => {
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
        let is_unused = |loaded: &Loaded| {
            loaded.model.strong_count() == 0
                || self.expiry(loaded).is_some_and(|at| at <= Instant::now())
        };
        let unused =
            Vec::from_iter((0..self.loaded.len()).filter(|&at| is_unused(&self.loaded[at])));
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
        let is_planned = self.roles.iter().any(|(other, _)| Arc::ptr_eq(other, model));
        let candidate = |loaded: &Loaded| {
            let is_resident = self.role(loaded) == Some(Role::Resident);
            let own = &loaded.plan;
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

    /// When it will have been idle for `idle_unload`.
    fn expiry(&self, loaded: &Loaded) -> Option<Instant> {
        let may_go = loaded.leases.is_empty() && self.role(loaded) == Some(Role::OnDemand);
        loaded.last_used.checked_add(self.idle_unload.filter(|_| may_go)?)
    }

    /// How long the chores that were chosen at `now` stay right, if only time passes.
    fn until_next_deadline(&self, now: Instant) -> Duration {
        let of_model =
            |it: &Loaded| self.expiry(it).or(it.leases.first().map(|at| *at + LONG_REQUEST));
        let deadlines =
            self.loaded.iter().filter_map(of_model).chain(self.queue.iter().map(|it| it.deadline));
        deadlines.filter_map(|at| at.checked_duration_since(now)).min().unwrap_or(Duration::MAX)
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
    fn is(&self, model: &Arc<Loadable>) -> bool {
        self.model.as_ptr() == Arc::as_ptr(model)
    }

    fn lease(&mut self, residency: &Arc<Residency>, model: &Arc<Loadable>) -> Lease {
        let (began, model) = (Instant::now(), Arc::clone(model));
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
        self.residency.changes.announce();
    }
}

impl Drop for Loadable {
    fn drop(&mut self) {
        self.changes.announce();
    }
}
