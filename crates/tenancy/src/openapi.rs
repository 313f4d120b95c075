//! What the OpenAPI documents of both planes share.

use serde_json::{Value, json};
use utoipa::openapi::OpenApi;

use crate::Problem;

/// Gives each operation an id, a bearer token unless it says otherwise, and a problem as a possible answer.
pub fn complete(api: &OpenApi) -> Value {
    let mut api = json!(api);
    api["security"] = json!([{"bearer": []}]);
    api["components"]["securitySchemes"] = json!({"bearer": {"type": "http", "scheme": "bearer"}});
    let problem =
        json!({Problem::CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}});
    for (path, item) in api["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            let words =
                path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let words: Vec<&str> = std::iter::once(method.as_str()).chain(words).collect();
            operation["operationId"] = words.join("_").into();
            operation["responses"]["default"] =
                json!({"description": "A problem", "content": problem});
        }
    }
    api
}

/// The document as it is served.
pub fn text(api: &Value) -> String {
    // An optional value is described as one of itself and null, which fails for one that may be null itself.
    api.to_string().replace("\"oneOf\":", "\"anyOf\":")
}
