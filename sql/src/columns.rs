//! The column list of a `CREATE TABLE`.

use afterimage_model::{Column, Role, Schema, Type};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::SqlError;
use crate::dialect::{error_here, take_word};
use crate::error::nearest;

const MAX_COLUMNS: usize = 4096;
const MAX_TYPE_DEPTH: usize = 32;
/// In one type, with those of the types that it names.
const MAX_TYPE_PARTS: usize = 16_384;

/// The names that history adds to a table's own columns.
const RESERVED: [&str; 10] =
    ["_row", "_at", "_op", "_actor", "_column", "_old", "_new", "_seq", "_valid_from", "_valid_to"];

const TYPE_NAMES: [&str; 16] = [
    "BOOLEAN",
    "SMALLINT",
    "INT",
    "BIGINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "STRING",
    "BYTES",
    "DATE",
    "TIME",
    "TIMESTAMP",
    "JSON",
    "ARRAY",
    "STRUCT",
    "MAP",
];

/// Reads a type. `named` holds those that `CREATE TYPE` has declared.
pub(crate) fn parse_type(parser: &mut Parser<'_>, named: &[Column]) -> Result<Type, SqlError> {
    TypeParser { parser, named, closed_early: false, parts: 0 }.parse(0)
}

/// Reads `(name TYPE [[PRIMARY] KEY], ..., [PRIMARY KEY (a, b)])`, after its opening bracket.
pub(crate) fn parse_columns(parser: &mut Parser<'_>, named: &[Column]) -> Result<Schema, SqlError> {
    let mut schema = Schema::default();
    loop {
        let at = parser.peek_token_ref().span.start;
        if take_primary_key(parser) {
            if !schema.key.is_empty() {
                return Err(SqlError::new("the key is given twice; mark its columns or list them, not both").at(at));
            }
            parser.expect_token(&Token::LParen)?;
            for name in parser.parse_comma_separated(Parser::parse_identifier)? {
                let index = find_column(&schema, &name.value).map_err(|error| error.at(name.span.start))?;
                schema.key.extend((!schema.key.contains(&index)).then_some(index));
            }
            parser.expect_token(&Token::RParen)?;
        } else {
            let name = parser.parse_identifier()?.value;
            let ty = parse_type(parser, named)?;
            let role = if take_word(parser, "KEY") { Role::MessageKey } else { Role::Plain };
            add_column(&mut schema.columns, Column { role, ..Column::new(name, ty) }).map_err(|error| error.at(at))?;
            schema.key.extend(take_primary_key(parser).then(|| schema.columns.len() - 1));
        }
        if parser.consume_token(&Token::RParen) {
            return Ok(schema);
        }
        if !parser.consume_token(&Token::Comma) {
            let found = parser.peek_token_ref();
            return Err(error_here(
                parser,
                format!("expected PRIMARY KEY, a comma or a closing bracket, found {found}"),
            ));
        }
    }
}

pub(crate) fn find_column(schema: &Schema, name: &str) -> Result<usize, SqlError> {
    let names = schema.columns.iter().map(|column| column.name.as_str());
    schema.find(name).ok_or_else(|| SqlError::new(format!("there is no column {name}{}", nearest(name, names))))
}

pub(crate) fn add_column(columns: &mut Vec<Column>, column: Column) -> Result<(), SqlError> {
    let name = &column.name;
    if RESERVED.contains(&name.to_lowercase().as_str()) {
        return Err(SqlError::new(format!("the name {name} is taken by history queries; choose another")));
    }
    add_field(columns, column)
}

fn add_field(fields: &mut Vec<Column>, field: Column) -> Result<(), SqlError> {
    if fields.iter().any(|other| other.name == field.name) {
        return Err(SqlError::new(format!("the name {} stands twice; rename one of them", field.name)));
    }
    if fields.len() == MAX_COLUMNS {
        return Err(SqlError::new(format!("a table or a struct holds at most {MAX_COLUMNS} columns")));
    }
    fields.push(field);
    Ok(())
}

fn take_primary_key(parser: &mut Parser<'_>) -> bool {
    use datafusion::sql::sqlparser::keywords::Keyword;
    parser.parse_keywords(&[Keyword::PRIMARY, Keyword::KEY])
}

struct TypeParser<'a, 'b> {
    parser: &'a mut Parser<'b>,
    named: &'a [Column],
    /// `>>` is one token, and closes the outer type too.
    closed_early: bool,
    parts: usize,
}

impl TypeParser<'_, '_> {
    fn parse(&mut self, depth: usize) -> Result<Type, SqlError> {
        let token = self.parser.next_token();
        let error = |message: String| SqlError::new(message).at(token.span.start);
        self.count(depth).map_err(error)?;
        Ok(match token.to_string().to_uppercase().as_str() {
            "BOOLEAN" | "BOOL" => Type::Boolean,
            "SMALLINT" => Type::SmallInt,
            "INT" | "INTEGER" => Type::Int,
            "BIGINT" if take_word(self.parser, "UNSIGNED") => Type::BigIntUnsigned,
            "BIGINT" => Type::BigInt,
            "FLOAT" | "REAL" => Type::Float,
            "DOUBLE" => {
                take_word(self.parser, "PRECISION");
                Type::Double
            }
            "DECIMAL" | "NUMERIC" => match self.numbers()?[..] {
                [precision @ 1..=38] => Type::Decimal { precision: precision as u8, scale: 0 },
                [precision @ 1..=38, scale] if scale <= precision => {
                    Type::Decimal { precision: precision as u8, scale: scale as u8 }
                }
                _ => return Err(error("write DECIMAL(p,s), with p from 1 to 38 and s at most p".into())),
            },
            "STRING" | "VARCHAR" | "TEXT" => self.numbers().map(|_length| Type::String)?,
            "BYTES" => Type::Bytes,
            "DATE" => Type::Date,
            "TIME" => self.numbers().map(|_digits| Type::Time)?,
            "TIMESTAMP" => match self.numbers()?[..] {
                [] => Type::Timestamp { digits: 3 },
                [digits @ 0..=6] => Type::Timestamp { digits: digits as u8 },
                _ => return Err(error("a TIMESTAMP holds at most 6 digits of fraction; write TIMESTAMP(6)".into())),
            },
            "JSON" => Type::Json,
            "ARRAY" => Type::Array(Box::new(self.bracketed(|this| this.parse(depth + 1))?)),
            "MAP" => Type::Map(Box::new(self.bracketed(|this| {
                if this.parse(depth + 1)? != Type::String {
                    return Err(error("a map's keys are strings; write MAP<STRING, ...>".into()));
                }
                this.parser.expect_token(&Token::Comma)?;
                this.parse(depth + 1)
            })?)),
            "STRUCT" => Type::Struct(self.bracketed(|this| {
                let mut fields = Vec::new();
                while fields.is_empty() || (!this.closed_early && this.parser.consume_token(&Token::Comma)) {
                    let name = this.parser.parse_identifier()?;
                    let field = Column::new(name.value, this.parse(depth + 1)?);
                    add_field(&mut fields, field).map_err(|error| error.at(name.span.start))?;
                }
                Ok(fields)
            })?),
            other => match Column::find(self.named, other.trim_matches(['`', '"'])) {
                Some(at) => {
                    let named = &self.named[at].ty;
                    self.count_inside(named, depth).map(|()| named.clone()).map_err(error)?
                }
                None => return Err(error(format!("{token} is not a type{}", nearest(other, TYPE_NAMES)))),
            },
        })
    }

    fn count(&mut self, depth: usize) -> Result<(), String> {
        self.parts += 1;
        match (depth > MAX_TYPE_DEPTH, self.parts > MAX_TYPE_PARTS) {
            (true, _) => Err(format!("types nest at most {MAX_TYPE_DEPTH} deep")),
            (_, true) => Err(format!("a type holds at most {MAX_TYPE_PARTS} fields, at all its levels")),
            _ => Ok(()),
        }
    }

    fn count_inside(&mut self, ty: &Type, depth: usize) -> Result<(), String> {
        let mut inner = |ty| self.count(depth + 1).and_then(|()| self.count_inside(ty, depth + 1));
        match ty {
            Type::Array(item) | Type::Map(item) => inner(item),
            Type::Struct(fields) => fields.iter().try_for_each(|field| inner(&field.ty)),
            _ => Ok(()),
        }
    }

    fn bracketed<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T, SqlError>) -> Result<T, SqlError> {
        self.parser.expect_token(&Token::Lt)?;
        let value = inside(self)?;
        if !std::mem::take(&mut self.closed_early) {
            self.closed_early = self.parser.consume_token(&Token::ShiftRight);
            if !self.closed_early {
                self.parser.expect_token(&Token::Gt)?;
            }
        }
        Ok(value)
    }

    fn numbers(&mut self) -> Result<Vec<u64>, SqlError> {
        if !self.parser.consume_token(&Token::LParen) {
            return Ok(Vec::new());
        }
        let numbers = self.parser.parse_comma_separated(Parser::parse_literal_uint)?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(numbers)
    }
}
