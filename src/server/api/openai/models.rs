//! `/v1/models`.

use axum::Json;
use axum::extract::Path;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::plan::Plan;
use crate::server::api::{Routes, State};
use crate::server::app::App;
use crate::server::error::{ApiError, Result};
use crate::server::models::Models;
use crate::server::models::served::ServedModel;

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
    /// For one of OpenAI's names or a Hugging Face id, the model that it stands for.
    alias_of: Option<String>,
    family: String,
    /// Whether it is in memory now.
    loaded: bool,
    /// Whether it is loaded only while requests need it.
    on_demand: bool,
    /// The memory that all the models on its device share.
    device_budget_bytes: Option<u64>,
    /// Whether it can speak in a stored voice, or one that comes with the request.
    clones: bool,
    /// Whether it can tell speakers apart by their voices, in `diarized_json`.
    diarizes: bool,
    /// Tokens in a second of its speech.
    token_rate: Option<f64>,
    /// As `voxlet plan --json` gives it.
    #[schema(value_type = Object)]
    plan: Plan,
}

impl ModelCard {
    fn new(id: &str, model: &ServedModel, app: &App) -> Self {
        Self {
            id: id.to_owned(),
            object: "model",
            created: 0,
            owned_by: "voxlet",
            alias_of: (id != model.name).then(|| model.name.clone()),
            family: model.family.clone(),
            loaded: model.is_loaded(),
            on_demand: model.on_demand,
            device_budget_bytes: model.plan.pool_bytes,
            clones: model.clones(),
            diarizes: model.plan.transcribes() && app.diarizer.get().is_some(),
            token_rate: model.token_rate,
            plan: model.plan.clone(),
        }
    }
}

fn cards(models: &Models, app: &App) -> impl Iterator<Item = ModelCard> {
    let aliases = models.aliases().map(|(alias, model)| ModelCard::new(alias, model, app));
    models.iter().map(|model| ModelCard::new(&model.name, model, app)).chain(aliases)
}

/// The served models, then OpenAI's names for them.
#[utoipa::path(get, path = "/v1/models", tag = "OpenAI", responses(
    (status = 200, description = "The models", body = ModelList),
))]
async fn list_models(app: State) -> Result<Json<ModelList>> {
    Ok(Json(ModelList { object: "list", data: cards(&*app.models()?, &app).collect() }))
}

/// One model, by any name that a request may give.
#[utoipa::path(get, path = "/v1/models/{id}", tag = "OpenAI", params(("id" = String, Path)), responses(
    (status = 200, description = "The model", body = ModelCard),
))]
async fn get_model(app: State, Path(id): Path<String>) -> Result<Json<ModelCard>> {
    let missing =
        || ApiError::not_found(format!("there is no model {id:?}")).code("model_not_found");
    let model = app.models()?.get(&id).ok_or_else(missing)?;
    Ok(Json(ModelCard::new(&id, &model, &app)))
}
