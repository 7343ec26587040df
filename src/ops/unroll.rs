//! Writes out the loops of a built-in kernel. An array's elements stay in registers only if their indices are constants.

/// Replaces each `unrolled (i < COUNT) { .. }` with a block for each `i`, or if the compiler would take too long over
/// those, with a plain loop. `COUNT` is one of the `constants`.
pub(super) fn unrolled(text: &str, constants: &[(&str, usize)], writes_out: bool) -> String {
    let parts = || {
        let (before, rest) = text.split_once("unrolled (")?;
        let ((index, count), rest) =
            rest.split_once(") {").and_then(|(head, rest)| Some((head.split_once(" < ")?, rest)))?;
        let mut depth = 1;
        let end = rest.find(|letter| {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            depth == 0
        })?;
        let count = constants.iter().find(|(name, _)| *name == count)?.1;
        Some((before, index, count, unrolled(&rest[..end], constants, writes_out), &rest[end + 1..]))
    };
    let Some((before, index, count, body, after)) = parts() else { return text.into() };
    let blocks = match writes_out {
        true => (0..count).map(|value| format!("{{ const {index} = {value}u;{body}}}")).collect(),
        false => format!("for (var {index} = 0u; {index} < {count}u; {index}++) {{{body}}}"),
    };
    format!("{before}{blocks}{}", unrolled(after, constants, writes_out))
}
