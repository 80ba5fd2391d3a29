//! Routes that describe themselves. Adding one puts it both in the router, behind its guard,
//! and in the OpenAPI
//! description, where what it takes and returns comes from its handler's signature.

use axum::extract::{Path, Query, State};
use axum::handler::Handler;
use axum::http::{HeaderMap, Method};
use axum::response::NoContent;
use axum::routing::{MethodRouter, get, on};
use axum::{Extension, Json, Router, middleware};
use halfmoon_protocol::api;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::extract::{Caller, Filtered};
use super::guard::{ANY_USER, Needs, Permit, guard};
use crate::admin::{Admin, AdminError};

const SCHEMAS: &str = "/components/schemas";

pub struct Routes {
    router: Router<Admin>,
    paths: Value,
    plain_paths: Vec<String>,
    schemas: SchemaGenerator,
}

impl Routes {
    pub fn new() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|it| it.definitions_path = SCHEMAS.into());
        Self {
            router: Router::new(),
            paths: json!({}),
            plain_paths: Vec::new(),
            schemas: settings.into_generator(),
        }
    }

    /// Adds a route such as `GET /api/topics`.
    pub fn add<H, Marker: 'static, Parts>(
        mut self,
        route: &'static str,
        needs: Needs,
        summary: &str,
        handler: H,
    ) -> Self
    where
        H: Handler<Marker, Admin> + Signature<Parts>,
    {
        let (method, path) = route.split_once(' ').expect("a route has a method and a path");
        let filter = method.parse().ok().and_then(|method: Method| method.try_into().ok());
        let handler = on(filter.expect("the method is known"), handler);
        let on_all_shards = middleware::from_fn_with_state(route, super::shards::spread);
        self = self.route(path, needs, handler.route_layer(on_all_shards));

        let problem = self.schemas.subschema_for::<api::Problem>();
        let json = json!({
            "operationId": std::any::type_name::<H>().rsplit("::").next(),
            "summary": summary,
            "parameters": [],
            "responses": {"default": {"description": "A failure", "content": as_json(problem)}},
        });
        let mut operation = Operation { json, path, schemas: &mut self.schemas };
        H::describe(&mut operation);
        if let Needs::Nothing = needs {
            operation.json["security"] = json!([]);
        }
        self.paths[path][method.to_lowercase()] = operation.json;
        self
    }

    /// Adds a route that is not JSON, and of which the description has only the path.
    pub fn add_plain(mut self, path: &str, needs: Needs, handler: MethodRouter<Admin>) -> Self {
        self.plain_paths.push(path.into());
        self.route(path, needs, handler)
    }

    fn route(mut self, path: &str, needs: Needs, handler: MethodRouter<Admin>) -> Self {
        let guarded = handler.route_layer(middleware::from_fn_with_state(needs, guard));
        self.router = self.router.route(path, guarded);
        self
    }

    /// The routes, and one at `path` for their description.
    pub fn described_at(mut self, path: &str) -> Router<Admin> {
        self.paths[path]["get"] = json!({
            "operationId": "openapi",
            "summary": "This description",
            "responses": {"200": {"description": "OpenAPI 3.1", "content": as_json(json!({}))}},
        });
        let description = json!({
            "openapi": "3.1.0",
            "info": {"title": "Halfmoon", "version": env!("CARGO_PKG_VERSION")},
            "paths": self.paths,
            "x-plain-paths": self.plain_paths,
            "security": [{"user": []}],
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"user": {"type": "http", "scheme": "basic"}},
            },
        });
        self.route(path, ANY_USER, get(Json(description))).router
    }
}

fn as_json(schema: impl Into<Value>) -> Value {
    json!({"application/json": {"schema": schema.into()}})
}

/// One route's description, as it is being written.
pub struct Operation<'a> {
    json: Value,
    path: &'a str,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    fn parameter(&mut self, place: &str, name: &str, required: bool, schema: &Value) {
        let parameter = json!({"in": place, "name": name, "required": required, "schema": schema});
        self.json["parameters"].as_array_mut().expect("it starts as an array").push(parameter);
    }

    fn query<Fields: JsonSchema>(&mut self) {
        let fields = Fields::json_schema(self.schemas).to_value();
        for (name, schema) in fields["properties"].as_object().into_iter().flatten() {
            let required =
                fields["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
            self.parameter("query", name, required, schema);
        }
    }

    pub fn succeeds_with(&mut self, content: Value) {
        self.json["responses"]["200"] = json!({"description": "Success", "content": content});
    }

    pub fn schema<T: JsonSchema>(&mut self) -> Value {
        self.schemas.subschema_for::<T>().into()
    }
}

/// An argument of a handler.
pub trait Takes {
    fn describe(_: &mut Operation<'_>) {}
}

impl Takes for State<Admin> {}
impl Takes for Permit {}
impl Takes for HeaderMap {}
impl<T> Takes for Extension<T> {}

impl<T: JsonSchema> Takes for Path<T> {
    fn describe(operation: &mut Operation<'_>) {
        let name = operation.path.split(['{', '}']).nth(1).expect("the path has a parameter");
        let schema = operation.schema::<T>();
        operation.parameter("path", name, true, &schema);
    }
}

impl<T: JsonSchema> Takes for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query::<T>();
    }
}

impl<T: JsonSchema> Takes for Filtered<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query::<api::Filter>();
        operation.query::<T>();
    }
}

impl<T: JsonSchema> Takes for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let content = as_json(operation.schema::<T>());
        operation.json["requestBody"] = json!({"required": true, "content": content});
    }
}

impl Takes for Caller {
    fn describe(operation: &mut Operation<'_>) {
        let text =
            json!({"type": "string", "description": "For the audit record. Percent-encoded."});
        for header in [api::WHO_HEADER, api::WHY_HEADER] {
            operation.parameter("header", header, false, &text);
        }
    }
}

/// What a handler answers when it succeeds.
pub trait Returns {
    fn describe(operation: &mut Operation<'_>);
}

impl<T: JsonSchema> Returns for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let content = as_json(operation.schema::<T>());
        operation.succeeds_with(content);
    }
}

impl Returns for NoContent {
    fn describe(operation: &mut Operation<'_>) {
        operation.json["responses"]["204"] = json!({"description": "Success"});
    }
}

impl<T: Returns> Returns for Result<T, AdminError> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

/// A handler whose arguments are `Parts`.
pub trait Signature<Parts> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signatures {
    ($(($($part:ident),*))*) => {$(
        impl<Function, Answer, $($part: Takes),*> Signature<($($part,)*)> for Function
        where
            Function: Fn($($part),*) -> Answer,
            Answer: Future<Output: Returns>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($part::describe(operation);)*
                Answer::Output::describe(operation);
            }
        }
    )*};
}

signatures!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));
