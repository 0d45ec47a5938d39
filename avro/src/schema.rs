//! A parsed schema. Its types lie in one list and refer to each other by place, since they can form cycles.

use std::collections::HashMap;
use std::ops::Index;

use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeId(pub usize);

#[derive(Debug, Default)]
pub struct Schema {
    pub nodes: Vec<Node>,
    pub root: NodeId,
}

#[derive(Debug)]
pub struct Node {
    pub kind: Kind,
    /// Its `logicalType`; empty if it has none.
    pub logical: String,
    /// The name that Kafka Connect has for it, which is how Debezium tells its own types.
    pub connect_name: String,
    pub precision: Option<u64>,
    pub scale: i32,
}

#[derive(Debug)]
pub enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(NodeId),
    Map(NodeId),
    Record(Vec<Field>),
    Union(Vec<NodeId>),
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub node: NodeId,
    pub default: Option<Value>,
}

#[derive(Default)]
struct Parser {
    schema: Schema,
    /// By full name.
    named: HashMap<String, NodeId>,
}

impl Schema {
    /// `references` are the schemas that define the names it uses, each after those that it uses itself.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, String> {
        let mut parser = Parser::default();
        for text in references.iter().map(String::as_str).chain([text]) {
            let json = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            parser.schema.root = parser.node(&json, "")?;
        }
        Ok(parser.schema)
    }

    /// The one type of a union with null, or else the type itself.
    pub fn non_null(&self, id: NodeId) -> NodeId {
        let Kind::Union(branches) = &self[id].kind else { return id };
        let mut others = branches.iter().filter(|&&branch| !matches!(self[branch].kind, Kind::Null));
        match (others.next(), others.next()) {
            (Some(&only), None) => only,
            _ => id,
        }
    }

    /// The fields of a record, which may be optional.
    pub fn fields(&self, id: NodeId) -> Option<&[Field]> {
        match &self[self.non_null(id)].kind {
            Kind::Record(fields) => Some(fields),
            _ => None,
        }
    }

    pub fn field(&self, record: NodeId, name: &str) -> Option<NodeId> {
        self.fields(record)?.iter().find(|field| field.name == name).map(|field| field.node)
    }
}

impl Index<NodeId> for Schema {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Parser {
    fn node(&mut self, json: &Value, namespace: &str) -> Result<NodeId, String> {
        let name = match (json, &json["type"]) {
            (Value::String(name), _) | (_, Value::String(name)) => name.as_str(),
            (Value::Array(branches), _) => {
                let branches = branches.iter().map(|branch| self.node(branch, namespace)).collect::<Result<_, _>>()?;
                return Ok(self.add(Kind::Union(branches), &Value::Null));
            }
            (_, Value::Null) => return Err("a type is missing".into()),
            (_, inner) => return self.node(inner, namespace),
        };
        let kind = match name {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes,
            "string" => Kind::String,
            "array" => Kind::Array(self.node(&json["items"], namespace)?),
            "map" => Kind::Map(self.node(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" => return self.define(name, json, namespace),
            _ => {
                let found = self.named.get(&full_name(name, namespace)).or_else(|| self.named.get(name));
                return found.copied().ok_or_else(|| format!("the type {name} is not defined"));
            }
        };
        Ok(self.add(kind, json))
    }

    /// The name is known before the fields are read, which may use it.
    fn define(&mut self, sort: &str, json: &Value, namespace: &str) -> Result<NodeId, String> {
        let name = json["name"].as_str().ok_or_else(|| format!("a {sort} has no name"))?;
        let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace));
        let id = self.add(Kind::Null, json);
        self.named.insert(name.clone(), id);
        let lacks = |member: &str| format!("the {sort} {name} lacks its {member}");
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        self.schema.nodes[id.0].kind = match sort {
            "fixed" => {
                Kind::Fixed(json["size"].as_u64().and_then(|it| it.try_into().ok()).ok_or_else(|| lacks("size"))?)
            }
            "enum" => Kind::Enum(strings(&json["symbols"]).ok_or_else(|| lacks("symbols"))?),
            _ => {
                let fields = json["fields"].as_array().ok_or_else(|| lacks("fields"))?.iter().map(|field| {
                    Ok(Field {
                        name: field["name"].as_str().ok_or_else(|| lacks("fields' names"))?.to_owned(),
                        aliases: strings(&field["aliases"]).unwrap_or_default(),
                        node: self.node(&field["type"], namespace)?,
                        default: field.get("default").cloned(),
                    })
                });
                Kind::Record(fields.collect::<Result<_, String>>()?)
            }
        };
        Ok(id)
    }

    fn add(&mut self, kind: Kind, json: &Value) -> NodeId {
        let text = |member: &str| json[member].as_str().unwrap_or_default().to_owned();
        let in_connect = || json["connect.parameters"]["scale"].as_str()?.parse().ok();
        self.schema.nodes.push(Node {
            kind,
            logical: text("logicalType"),
            connect_name: text("connect.name"),
            precision: json["precision"].as_u64(),
            scale: json["scale"].as_i64().and_then(|scale| scale.try_into().ok()).or_else(in_connect).unwrap_or(0),
        });
        NodeId(self.schema.nodes.len() - 1)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

fn strings(json: &Value) -> Option<Vec<String>> {
    json.as_array()?.iter().map(|item| item.as_str().map(str::to_owned)).collect()
}
