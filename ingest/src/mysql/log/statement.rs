//! What a logged statement does to tables. The server has accepted it, so it need only be understood, not checked.

use afterimage_sql::TableName;

use super::layout::{Edit, Layout, LayoutColumn, Place};
use super::tokens::{Token, Tokens};

pub(in crate::mysql) enum Statement {
    Create {
        table: TableName,
        if_missing: bool,
        body: Body,
    },
    /// `edits` is `None` if they are not understood.
    Alter {
        table: TableName,
        edits: Option<Vec<Edit>>,
        moves_rows: bool,
        new_name: Option<TableName>,
    },
    Rename(Vec<(TableName, TableName)>),
    Drop(Vec<TableName>),
    DropDatabase(String),
    Truncate(TableName),
    /// It may have changed rows of these tables, and the log does not say how.
    Write(Vec<TableName>),
}

impl Statement {
    /// The tables that it gives a definition, or takes a name from.
    pub fn reshaped(&self) -> Vec<&TableName> {
        match self {
            Statement::Create { table, .. } | Statement::Alter { table, .. } => vec![table],
            Statement::Rename(pairs) => pairs.iter().flat_map(|(old, new)| [old, new]).collect(),
            _ => Vec::new(),
        }
    }
}

pub(in crate::mysql) enum Body {
    Like(TableName),
    Columns(Option<Layout>),
}

/// What can follow ADD, DROP, ALTER and RENAME in place of a column's name.
const NOT_COLUMNS: [&str; 10] =
    ["INDEX", "KEY", "PRIMARY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CONSTRAINT", "CHECK", "PARTITION"];

/// These change which rows a table has, or all of its text, and log no row.
const MOVES_ROWS: [&str; 5] = ["DROP PARTITION", "TRUNCATE PARTITION", "EXCHANGE PARTITION", "IMPORT", "CONVERT TO"];

/// `database` is the session's own. `None` for a statement that changes no table.
pub(in crate::mysql) fn parse(tokens: &[Token], database: &str) -> Option<Statement> {
    let mut input = Tokens(tokens);
    let table = |input: &mut Tokens<'_>| {
        let first = input.name()?;
        let (database, name) = if input.take(".") { (first, input.name()?) } else { (database.to_owned(), first) };
        Some(TableName { database, name })
    };
    Some(if input.take("CREATE TABLE") {
        let (if_missing, created) = (input.take("IF NOT EXISTS"), table(&mut input)?);
        let mut inside = input.bracketed().unwrap_or(input);
        let body = if inside.take("LIKE") { Body::Like(table(&mut inside)?) } else { Body::Columns(columns(inside)) };
        Statement::Create { table: created, if_missing, body }
    } else if input.take("ALTER TABLE") {
        let altered = table(&mut input)?;
        // Both tables of an exchange have new rows.
        let partner = input.after("WITH TABLE").and_then(|mut rest| table(&mut rest));
        if let Some(partner) = partner {
            return Some(Statement::Rename(vec![(altered.clone(), altered), (partner.clone(), partner)]));
        }
        let (mut edits, mut moves_rows, mut new_name) = (Some(Vec::new()), false, None);
        for mut clause in input.list() {
            if clause.take_any(&MOVES_ROWS) {
                moves_rows = true;
            } else if clause.take_any(&["RENAME INDEX", "RENAME KEY"]) {
            } else if !{ clause }.take("RENAME COLUMN") && clause.take_any(&["RENAME TO", "RENAME AS", "RENAME"]) {
                new_name = table(&mut clause);
            } else {
                edits = edits.zip(column_edits(clause)).map(|(earlier, more)| [earlier, more].concat());
            }
        }
        Statement::Alter { table: altered, edits, moves_rows, new_name }
    } else if input.take_any(&["RENAME TABLE", "RENAME TABLES"]) {
        let pair = |mut part: Tokens<'_>| Some((table(&mut part)?, part.take("TO").then(|| table(&mut part))??));
        Statement::Rename(input.list().filter_map(pair).collect())
    } else if input.take_any(&["DROP TABLE", "DROP TABLES"]) {
        input.take("IF EXISTS");
        Statement::Drop(input.list().filter_map(|mut part| table(&mut part)).collect())
    } else if input.take_any(&["DROP DATABASE", "DROP SCHEMA"]) {
        input.take("IF EXISTS");
        Statement::DropDatabase(input.name()?)
    } else if input.take_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        Statement::Truncate(table(&mut input)?)
    } else if input.take_any(&["INSERT", "REPLACE"]) {
        while input.take_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO"]) {}
        Statement::Write(vec![table(&mut input)?])
    } else if input.take("LOAD") {
        Statement::Write(vec![table(&mut input.after("INTO TABLE")?)?])
    } else if input.take_any(&["UPDATE", "DELETE", "WITH"]) {
        let end = input.after("SET").or(input.after("WHERE")).map_or(0, |rest| rest.0.len());
        let head = &input.0[..input.0.len() - end];
        let starts = (0..head.len()).filter(|&at| at == 0 || head[at - 1] != Token::Symbol('.'));
        Statement::Write(starts.filter_map(|at| table(&mut Tokens(&head[at..]))).collect())
    } else {
        return None;
    })
}

fn columns(list: Tokens<'_>) -> Option<Layout> {
    let definitions = list.list().filter(|part| !{ *part }.take_any(&NOT_COLUMNS));
    definitions.map(column).collect::<Option<_>>().map(Layout)
}

fn column(mut input: Tokens<'_>) -> Option<LayoutColumn> {
    let name = input.name()?;
    let says_more = ["NOT NULL", "AS", "PRIMARY", "KEY", "SERIAL"].iter().any(|words| input.after(words).is_some());
    let defaults_to_null = !says_more && input.after("DEFAULT").is_none_or(|mut value| value.take("NULL"));
    Some(LayoutColumn { name, labels: labels(input), default: defaults_to_null.then(LayoutColumn::null) })
}

/// Those of an ENUM or a SET, from its type.
pub(in crate::mysql) fn labels(mut input: Tokens<'_>) -> Vec<Option<String>> {
    let label = |part: Tokens<'_>| match part.0 {
        [Token::Quoted(label)] => Some(label.trim_end_matches(' ').to_owned()),
        _ => None,
    };
    let list = input.take_any(&["ENUM", "SET"]).then(|| input.bracketed()).flatten();
    list.into_iter().flat_map(Tokens::list).map(label).collect()
}

fn column_edits(mut clause: Tokens<'_>) -> Option<Vec<Edit>> {
    let verbs = ["ADD", "DROP", "MODIFY", "CHANGE", "RENAME", "ALTER"];
    let Some(verb) = verbs.into_iter().find(|verb| clause.take(verb)) else { return Some(Vec::new()) };
    if !clause.take("COLUMN") && clause.take_any(&NOT_COLUMNS) {
        return Some(Vec::new());
    }
    if let Some(list) = clause.bracketed() {
        return Some(columns(list)?.0.into_iter().map(|new| Edit::Define { old: None, new, place: None }).collect());
    }
    let mut rest = clause;
    let name = rest.name()?;
    let define = |old, definition: Tokens<'_>| {
        let mut body = definition;
        body.name()?;
        let place = match body.after("AFTER") {
            Some(mut other) => Some(Place::After(other.name()?)),
            None => body.after("FIRST").map(|_| Place::First),
        };
        Some(Edit::Define { old, new: column(definition)?, place })
    };
    Some(vec![match verb {
        "ADD" => define(None, clause)?,
        "MODIFY" => define(Some(name), clause)?,
        "CHANGE" => define(Some(name), rest)?,
        "DROP" => Edit::Drop(name),
        "RENAME" => Edit::Rename { old: name, new: rest.take("TO").then(|| rest.name())?? },
        _ => Edit::NewDefault(name),
    }])
}

#[cfg(test)]
mod tests {
    use super::super::tokens::tokenize;
    use super::*;

    fn altered(clauses: &str) -> String {
        let parsed = |text: &str| parse(&tokenize(text, true), "d");
        let create = "CREATE TABLE t (a INT, `b``b` ENUM('x,', 'it''s') DEFAULT 'x,', c DECIMAL(5,2), KEY (a, c))";
        let Some(Statement::Create { body: Body::Columns(Some(layout)), .. }) = parsed(create) else { panic!() };
        let Some(Statement::Alter { edits: Some(edits), .. }) = parsed(&format!("/* x */ ALTER TABLE d.t {clauses}"))
        else {
            panic!()
        };
        let show = |column: &LayoutColumn| {
            format!("{}{}", column.name, column.labels.iter().flatten().map(|l| format!("<{l}>")).collect::<String>())
        };
        layout.edited(&edits).unwrap().0.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn alter_table_moves_columns_as_the_server_does() {
        assert_eq!(altered("ADD INDEX i (a), ALGORITHM = INPLACE"), "a b`b<x,><it's> c");
        assert_eq!(altered("DROP `b``b`, ADD first INT FIRST, ADD COLUMN d INT AFTER a"), "first a d c");
        assert_eq!(altered("RENAME COLUMN a TO c, CHANGE c a INT, DROP COLUMN `B``B`"), "c a");
        assert_eq!(altered("MODIFY `b``b` SET('p ') AFTER c -- why\n, ADD (x INT, y INT)"), "a c b`b<p> x y");
        assert_eq!(altered("ADD z INT COMMENT 'FIRST' /*!80023 INVISIBLE */, DROP KEY a"), "a b`b<x,><it's> c z");
    }
}
