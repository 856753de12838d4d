//! Lists of sessions. Each condition has an index in the order of the list, and a leapfrog
//! join intersects them. So the cost is that of the most selective condition.

use rusqlite::types::Value;
use rusqlite::{CachedStatement, Transaction};

use super::store::select_sessions;
use crate::rows::signed;
use crate::{Page, Result, SessionQuery, SessionRow};

// Each gives the highest number, up to `?1`, of a session that meets its condition.
const ANY: &str = "SELECT max(number) FROM sessions WHERE number <= ?1";
const STATUS: &str = "SELECT max(number) FROM sessions INDEXED BY sessions_by_status
    WHERE status = ?2 AND number <= ?1";
const PARENT: &str = "SELECT max(number) FROM sessions INDEXED BY sessions_by_parent
    WHERE parent IS ?2 AND number <= ?1";
const REASON: &str = "SELECT max(number) FROM sessions INDEXED BY sessions_by_reason
    WHERE last_reason = ?2 AND number <= ?1";
const LABEL: &str = "SELECT max(session) FROM metadata INDEXED BY sessions_by_metadata
    WHERE key = ?2 AND value = ?3 AND session <= ?1";
/// Numbers follow times closely but not exactly, so the index is needed only at the list's end.
const CREATED: &str = "SELECT iif(created_at > ?2, number, (
        SELECT max(number) FROM sessions INDEXED BY sessions_by_age WHERE created_at > ?2 AND number <= ?1))
    FROM sessions WHERE number <= ?1 ORDER BY number DESC LIMIT 1";

pub(super) fn sessions(db: &Transaction<'_>, query: &SessionQuery) -> Result<Page<SessionRow>> {
    let mut seeks = Vec::new();
    for (sql, values) in conditions(query) {
        let mut seek = db.prepare_cached(sql)?;
        for (index, value) in (2_usize..).zip(values) {
            seek.raw_bind_parameter(index, value)?;
        }
        seeks.push(seek);
    }
    let (mut rows, mut top) = (Vec::new(), query.after.map_or(i64::MAX, signed) - 1);
    while rows.len() <= query.limit
        && let Some(number) = next_match(&mut seeks, top)?
    {
        let found =
            select_sessions(db, "WHERE s.number = ?1 AND s.status <> 'deleting'", [number])?;
        rows.extend(found.into_iter().map(|(_, row)| (number.cast_unsigned(), row)));
        top = number - 1;
    }
    Ok(Page::of(rows, query.limit))
}

fn conditions(query: &SessionQuery) -> Vec<(&'static str, Vec<Value>)> {
    let text = |text: &str| Value::Text(text.to_owned());
    let mut all = Vec::new();
    all.extend(query.status.map(|status| (STATUS, vec![text(status.as_str())])));
    all.extend(query.parent.as_deref().map(|parent| (PARENT, vec![text(parent)])));
    all.extend(query.roots_only.then(|| (PARENT, vec![Value::Null])));
    all.extend(query.last_reason.map(|reason| (REASON, vec![text(reason)])));
    all.extend(query.metadata.iter().map(|(key, value)| (LABEL, vec![text(key), text(value)])));
    all.extend(query.created_after.map(|time| (CREATED, vec![signed(time).into()])));
    if all.is_empty() {
        all.push((ANY, Vec::new()));
    }
    all
}

fn next_match(seeks: &mut [CachedStatement<'_>], mut top: i64) -> Result<Option<i64>> {
    let mut matching = 0;
    for index in (0..seeks.len()).cycle() {
        let seek = &mut seeks[index];
        seek.raw_bind_parameter(1, top)?;
        let found = seek.raw_query().next()?.map(|row| row.get::<_, Option<i64>>(0));
        let Some(number) = found.transpose()?.flatten() else { break };
        matching = if number == top { matching + 1 } else { 1 };
        top = number;
        if matching == seeks.len() {
            return Ok(Some(top));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use rusqlite::{Connection, StatementStatus};

    use super::*;
    use crate::rows::tests::selective_queries;

    #[test]
    fn a_list_takes_few_steps_whichever_of_its_conditions_is_the_rare_one() {
        let mut db = Connection::open_in_memory().unwrap();
        super::super::schema::migrate(&mut db).unwrap();
        db.execute_batch(
            "WITH RECURSIVE all_of (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM all_of WHERE n < 20000)
             INSERT INTO sessions SELECT n, 's' || n, iif(n > 3, 's1', NULL), '', '', NULL,
                 iif(n > 3, 'waiting', 'idle'), 0, 1, '', n, n, NULL, iif(n > 3, 'done', 'error') FROM all_of;
             INSERT INTO metadata SELECT number, 'app', 'shop' FROM sessions;
             INSERT INTO metadata SELECT number, 'user', number % 7000 FROM sessions;",
        )
        .unwrap();
        let db = db.transaction().unwrap();
        let steps = |sql| db.prepare_cached(sql).unwrap().reset_status(StatementStatus::VmStep);
        for (query, count) in selective_queries() {
            let mut seeks: Vec<_> = conditions(&query).iter().map(|(sql, _)| *sql).collect();
            seeks.dedup();
            assert_eq!(sessions(&db, &query).unwrap().rows.len(), count, "{query:?}");
            let steps: i32 = seeks.into_iter().map(steps).sum();
            assert!((1..1000).contains(&steps), "{steps} steps for {query:?}");
        }
    }
}
