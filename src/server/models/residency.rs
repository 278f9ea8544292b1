//! Which models are in memory.
//!
//! Work takes a [`Lease`] on its model, which can't be unloaded while one is alive. If the model
//! isn't loaded, the work joins a queue. One task serves that queue in order, and does all the
//! loading.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::http::StatusCode;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::changes::Changes;
use super::eviction::{Candidate, Eviction, LONG_REQUEST, choose_eviction};
use crate::config::ByteSize;
use crate::engine::{Engine, Vitals};
use crate::error::ErrorKind;
use crate::load::{self, Loader};
use crate::server::error::{ApiError, Result};
use crate::server::limits::admission::Permit;
use crate::store::ResolvedModel;

/// A model that has been planned and exported, so that loading it only reads its files. It is
/// unloaded once nothing refers to it.
pub struct PreparedModel {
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
    roles: Vec<(Arc<PreparedModel>, Role)>,
    idle_unload: Option<Duration>,
    loaded: Vec<Instance>,
    queue: Vec<Waiter>,
}

/// A model while it is in memory.
struct Instance {
    model: Weak<PreparedModel>,
    name: String,
    engine: Engine,
    /// When each lease began, the oldest first.
    leases: Vec<Weak<Instant>>,
    last_used: Instant,
    /// A waiting request needs its memory, so new requests for it queue behind that one.
    is_yielding: bool,
}

struct Waiter {
    model: Arc<PreparedModel>,
    /// When it stops waiting for memory.
    deadline: Instant,
    reply: oneshot::Sender<Result<Lease>>,
}

/// Keeps a model loaded. Drop whatever the engine has returned before dropping this.
pub struct Lease {
    // Dropped in this order, so that no clone of an idle model's engine is left.
    engine: Engine,
    pub permits: Vec<Permit>,
    /// Its instance watches this, to know how long it has been busy.
    _began: Arc<Instant>,
    _model: Arc<PreparedModel>,
    _changes: Changes,
}

impl Lease {
    /// The field is private, or a closure that named it would capture it without the rest.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }
}

impl Residency {
    /// Loads the model if need be. `patience` bounds the wait for memory, but not the load itself.
    pub async fn lease(&self, model: &Arc<PreparedModel>, patience: Duration) -> Result<Lease> {
        if let Some(lease) = self.state().lease(model) {
            return Ok(lease);
        }
        let ((reply, granted), deadline) = (oneshot::channel(), Instant::now() + patience);
        self.state().queue.push(Waiter { model: Arc::clone(model), deadline, reply });
        self.changes.announce();
        granted.await.context("the server is stopping")?
    }

    /// Replaces every model's role.
    pub fn assign(&self, roles: Vec<(Arc<PreparedModel>, Role)>, idle_unload: Option<Duration>) {
        let mut state = self.state();
        (state.roles, state.idle_unload) = (roles, idle_unload);
        self.changes.announce();
    }

    /// Blocks until the model, which must have no lease, has been unloaded.
    pub fn unload(&self, model: &Arc<PreparedModel>) {
        let removed = Vec::from_iter(self.state().loaded.extract_if(.., |it| it.is(model)));
        removed.into_iter().for_each(Instance::unload);
        self.changes.announce();
    }

    /// Reads from the model's engine if it is loaded, which doesn't count as using it.
    pub fn inspect<T>(
        &self,
        model: &Arc<PreparedModel>,
        read: impl FnOnce(&Engine) -> T,
    ) -> Option<T> {
        self.state().loaded.iter().find(|it| it.is(model)).map(|loaded| read(&loaded.engine))
    }

    pub fn has_failed(&self) -> bool {
        self.state().roles.iter().any(|(model, _)| model.vitals.has_failed())
    }

    /// Serves the queue for ever.
    pub async fn run(self: Arc<Self>) {
        let mut changes = self.changes.subscribe();
        loop {
            let now = Instant::now();
            let (unused, wanted) = self.state().next_chores(now);
            if !unused.is_empty() {
                let _ = spawn_blocking(|| unused.into_iter().for_each(Instance::unload)).await;
            } else if let Some(model) = wanted {
                self.load(model).await;
            } else {
                let patience = self.state().until_next_deadline(now);
                let _ = timeout(patience, changes.changed()).await;
            }
        }
    }

    /// Answers every request that waits for this model.
    async fn load(&self, model: Arc<PreparedModel>) {
        let own = Arc::clone(&model);
        let loaded = spawn_blocking(move || Instance::load(&own)).await;
        let mut state = self.state();
        let failure =
            loaded.unwrap_or_else(|panic| Err(panic.into())).map(|it| state.loaded.push(it)).err();
        if failure.as_ref().is_some_and(|cause| ErrorKind::of(cause) == ErrorKind::DeviceLost) {
            model.vitals.fail();
        }
        let cause = failure.map(|cause| format!("can't load {}: {cause:#}", model.name));
        let refusal = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, cause.unwrap_or_default());
        let wants_it = |waiter: &mut Waiter| Arc::ptr_eq(&waiter.model, &model);
        for waiter in Vec::from_iter(state.queue.extract_if(.., wants_it)) {
            let _ = waiter.reply.send(state.lease(&model).ok_or_else(|| refusal.clone()));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn lease(&mut self, model: &Arc<PreparedModel>) -> Option<Lease> {
        let loaded = self.loaded.iter_mut().find(|it| it.is(model) && !it.is_yielding)?;
        let began = Arc::new(Instant::now());
        loaded.leases.push(Arc::downgrade(&began));
        Some(Lease {
            engine: loaded.engine.clone(),
            permits: Vec::new(),
            _began: began,
            _model: Arc::clone(model),
            _changes: model.changes.clone(),
        })
    }

    fn role(&self, loaded: &Instance) -> Option<Role> {
        self.roles.iter().find(|(model, _)| loaded.is(model)).map(|(_, role)| *role)
    }

    /// Goes through the queue in order, and answers the requests that need no loading or have waited
    /// too long. Gives the models to unload, and the first that is wanted and can then be loaded.
    fn next_chores(&mut self, now: Instant) -> (Vec<Instance>, Option<Arc<PreparedModel>>) {
        for loaded in &mut self.loaded {
            if loaded.leases.extract_if(.., |lease| lease.strong_count() == 0).count() > 0 {
                loaded.last_used = now;
            }
            loaded.is_yielding = false;
        }
        let is_unused = |it: &Instance| {
            self.expiry(it).is_some_and(|at| at <= now) || it.model.strong_count() == 0
        };
        let mut goes = Vec::from_iter(self.loaded.iter().map(is_unused)).into_iter();
        let mut unused = Vec::from_iter(self.loaded.extract_if(.., |_| goes.next() == Some(true)));
        // Later requests must leave the memory in these pools to an earlier one.
        let (mut wanted, mut claimed) = (None, Vec::new());
        for waiter in std::mem::take(&mut self.queue).into_iter().filter(|it| !it.reply.is_closed())
        {
            let (model, pool) = (&waiter.model, waiter.model.loader.plan.pool);
            if let Some(lease) = self.lease(model) {
                let _ = waiter.reply.send(Ok(lease));
                continue;
            }
            if unused.is_empty() && wanted.is_none() && !claimed.contains(&pool) {
                match self.eviction_for(model) {
                    Eviction::Now(idle) => {
                        let mut goes = (0..).map(|at| idle.contains(&at));
                        unused.extend(self.loaded.extract_if(.., |_| goes.next() == Some(true)));
                        wanted = Some(Arc::clone(model));
                    }
                    _ if now >= waiter.deadline => {
                        let cause = "busy models hold the memory for this one; try again shortly";
                        let _ = waiter.reply.send(Err(ApiError::busy(cause)));
                        continue;
                    }
                    Eviction::WhenIdle(busy) => {
                        busy.into_iter().for_each(|at| self.loaded[at].is_yielding = true);
                        claimed.push(pool);
                    }
                    Eviction::NotYet => {}
                }
            }
            self.queue.push(waiter);
        }
        (unused, wanted)
    }

    /// Chooses which of `self.loaded` to unload, so that `model` fits in its memory pool.
    fn eviction_for(&self, model: &Arc<PreparedModel>) -> Eviction {
        let plan = &model.loader.plan;
        let taken = load::loaded_bytes().get(&plan.pool).copied().unwrap_or(0);
        let missing =
            (taken + plan.total_bytes).saturating_sub(plan.pool_bytes.unwrap_or(u64::MAX));
        // Around a reload, a model of the old or the new config may be wanted that the plan doesn't
        // count. Only such a model may evict a resident one.
        let is_planned = self.roles.iter().any(|(other, _)| Arc::ptr_eq(other, model));
        let candidate = |loaded: &Instance| {
            let (is_resident, own) =
                (self.role(loaded) == Some(Role::Resident), loaded.engine.plan());
            let helps = own.pool == plan.pool && !(is_resident && is_planned);
            let (bytes, last_used) = (if helps { own.total_bytes } else { 0 }, loaded.last_used);
            Candidate {
                bytes,
                is_resident,
                last_used,
                busy_for: loaded.busy_since().map(|at| at.elapsed()),
            }
        };
        choose_eviction(missing, &Vec::from_iter(self.loaded.iter().map(candidate)))
    }

    /// When it will have been idle for `idle_unload`.
    fn expiry(&self, loaded: &Instance) -> Option<Instant> {
        let may_go = loaded.leases.is_empty() && self.role(loaded) == Some(Role::OnDemand);
        loaded.last_used.checked_add(self.idle_unload.filter(|_| may_go)?)
    }

    /// How long the chores that were chosen at `now` stay right, if only time passes.
    fn until_next_deadline(&self, now: Instant) -> Duration {
        let of_model =
            |it: &Instance| self.expiry(it).or(it.busy_since().map(|at| at + LONG_REQUEST));
        let waiters = self.queue.iter().map(|waiter| waiter.deadline);
        let deadlines = self.loaded.iter().filter_map(of_model).chain(waiters);
        deadlines.filter_map(|at| at.checked_duration_since(now)).min().unwrap_or(Duration::MAX)
    }
}

impl Instance {
    fn load(model: &Arc<PreparedModel>) -> anyhow::Result<Self> {
        let (began, name) = (Instant::now(), model.name.clone());
        let engine =
            Engine::with_vitals(&model.source, model.loader.clone(), Arc::clone(&model.vitals))?;
        let (plan, took) = (engine.plan(), began.elapsed().as_secs_f64());
        let (provider, slots, memory) = (plan.provider, plan.slots, ByteSize(plan.total_bytes));
        tracing::info!("Loaded {name} on {provider} in {took:.1} s: {slots} slots in {memory}");
        let (model, leases, last_used) = (Arc::downgrade(model), Vec::new(), Instant::now());
        Ok(Self { model, name, engine, leases, last_used, is_yielding: false })
    }

    fn unload(self) {
        drop(self.engine);
        tracing::info!("Unloaded {}", self.name);
    }

    fn is(&self, model: &Arc<PreparedModel>) -> bool {
        self.model.as_ptr() == Arc::as_ptr(model)
    }

    fn busy_since(&self) -> Option<Instant> {
        self.leases.iter().find_map(Weak::upgrade).map(|began| *began)
    }
}
