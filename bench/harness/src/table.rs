//! Interleaved rounds, and their medians and ranges as Markdown.

use lameduck::Result;

/// Measures each of `subjects` once a round, in an order that rotates, so that a slow spell of the
/// machine falls on all alike. Returns each subject's results.
pub(crate) fn interleave<S: Copy, T>(
    rounds: usize,
    subjects: &[S],
    mut measure: impl FnMut(S) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut results: Vec<_> = subjects.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..subjects.len() {
            let index = (round + turn) % subjects.len();
            results[index].push(measure(subjects[index])?);
        }
    }
    Ok(results)
}

pub(crate) fn head(title: &str, columns: &[&str]) {
    println!("| {title} | {} |", columns.join(" | "));
    println!("|---|{}", "---|".repeat(columns.len()));
}

pub(crate) fn row(title: &str, cells: impl IntoIterator<Item = String>) {
    let cells: Vec<_> = cells.into_iter().collect();
    println!("| {title} | {} |", cells.join(" | "));
}

/// The first subject over the second, round by round, and then each subject's median.
pub(crate) fn compare(title: &str, results: &[Vec<f64>], decimals: usize) {
    let ratios = results[0].iter().zip(&results[1]).map(|(a, b)| a / b);
    let ratio = with_range(&ratios.collect::<Vec<_>>(), 2);
    let medians = results.iter().map(|it| spread(it)[1]);
    let medians = medians.map(|median| format!("{median:.decimals$}"));
    row(title, [ratio].into_iter().chain(medians));
}

pub(crate) fn with_range(values: &[f64], decimals: usize) -> String {
    let [least, median, most] = spread(values);
    format!("{median:.decimals$} ({least:.decimals$} to {most:.decimals$})")
}

fn spread(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    [0, sorted.len() / 2, sorted.len() - 1].map(|index| sorted[index])
}
