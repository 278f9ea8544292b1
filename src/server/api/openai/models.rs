//! `/v1/models`.

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::plan::Plan;
use crate::server::api::{Routes, State};
use crate::server::error::{ApiError, Result};
use crate::server::models::{ALIASES, Models};
use crate::server::served::ServedModel;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_models)).routes(routes!(get_model))
}

#[derive(Serialize, ToSchema)]
struct ModelList {
    object: &'static str,
    data: Vec<ModelCard>,
}

#[derive(Serialize, ToSchema)]
struct ModelCard {
    id: String,
    object: &'static str,
    /// Always 0.
    created: u64,
    owned_by: &'static str,
    /// For one of OpenAI's names, the model that it stands for.
    alias_of: Option<String>,
    family: String,
    /// Whether it can speak in a stored voice, or one that comes with the request.
    clones: bool,
    /// Tokens in a second of its speech.
    token_rate: Option<f64>,
    /// As `voxlet plan --json` gives it.
    #[schema(value_type = Object)]
    plan: Plan,
}

impl ModelCard {
    fn new(id: &str, model: &ServedModel) -> Self {
        Self {
            id: id.to_owned(),
            object: "model",
            created: 0,
            owned_by: "voxlet",
            alias_of: (id != model.name).then(|| model.name.clone()),
            family: model.family.clone(),
            clones: model.clones(),
            token_rate: model.token_rate,
            plan: model.engine.plan().clone(),
        }
    }
}

fn cards(models: &Models) -> impl Iterator<Item = ModelCard> {
    let aliases = ALIASES.into_iter().filter(|(alias, _)| models.named(alias).is_none());
    let aliases = aliases
        .filter_map(|(alias, task)| Some(ModelCard::new(alias, models.best(task, |_| true).ok()?)));
    models.iter().map(|model| ModelCard::new(&model.name, model)).chain(aliases)
}

/// The loaded models, then OpenAI's names for them.
#[utoipa::path(get, path = "/v1/models", tag = "OpenAI", responses(
    (status = 200, description = "The models", body = ModelList),
))]
async fn list_models(app: State) -> Result<Json<ModelList>> {
    Ok(Json(ModelList { object: "list", data: cards(app.models()?).collect() }))
}

/// One model.
#[utoipa::path(get, path = "/v1/models/{id}", tag = "OpenAI", params(("id" = String, Path)), responses(
    (status = 200, description = "The model", body = ModelCard),
))]
async fn get_model(app: State, Path(id): Path<String>) -> Result<Json<ModelCard>> {
    let missing =
        || ApiError::not_found(format!("there is no model {id:?}")).code("model_not_found");
    cards(app.models()?).find(|card| card.id == id).map(Json).ok_or_else(missing)
}
