//! What must be done to WGSL text before naga sees it.

use super::tokens::tokens;
use crate::{Error, ErrorKind, Result};

const MAX_SOURCE_BYTES: usize = 4 << 20;
/// naga recurses once for each operator, bracket and `else` on the way to a token, and a stack overflow
/// ends the process.
const MAX_DEPTH: usize = 4096;

/// Refuses text that would overflow naga's stack, and blanks the standard `enable subgroups;`, which naga
/// rejects although it has the operations. Every offset stays as it was.
pub(crate) fn screen(name: &str, text: &str) -> Result<String> {
    if text.len() > MAX_SOURCE_BYTES {
        let message =
            format!("the source is {} bytes, and the limit is {MAX_SOURCE_BYTES} (4 MiB)", text.len());
        return Err(Error::new(ErrorKind::Kernel, message).about(name));
    }
    if let Some(at) = too_deep(text) {
        let line = text[..at].matches('\n').count() + 1;
        let message =
            format!("line {line}: a statement is too long or too deep, at more than {MAX_DEPTH} tokens");
        return Err(Error::new(ErrorKind::Kernel, message)
            .about(name)
            .with_hint("split it into several statements"));
    }
    super::constants::check_expansion(text).map_err(|error| error.about(name))?;
    let mut screened = text.to_owned();
    let mut tokens = tokens(text);
    while let Some(keyword) = tokens.find(|(_, token)| *token == "enable") {
        let mut directive = vec![keyword];
        directive.extend(tokens.by_ref().take_while(|(_, token)| *token != ";").take(MAX_DEPTH));
        let names = directive[1..].iter().filter(|(_, token)| *token != ",").count();
        let Some(at) = directive.iter().position(|(_, token)| *token == "subgroups") else { continue };
        let blanked = match names {
            1 => &directive[..],
            _ if at + 1 == directive.len() => &directive[at..],
            _ => &directive[at..at + 2],
        };
        for &(start, token) in blanked {
            screened.replace_range(start..start + token.len(), &" ".repeat(token.len()));
        }
        // With the whole directive goes its semicolon, which may not stand before another directive.
        let (start, token) = directive[directive.len() - 1];
        if let Some((offset, ";")) = self::tokens(&text[start + token.len()..]).next().filter(|_| names == 1)
        {
            screened.replace_range(start + token.len() + offset..=start + token.len() + offset, " ");
        }
    }
    Ok(screened)
}

/// The offset of the first token with too many before it in its statement. Of a list, only the longest item
/// counts, so a table of constants may be of any length.
fn too_deep(text: &str) -> Option<usize> {
    // For each open bracket: the tokens in its current item, and in its longest.
    let (mut levels, mut depth) = (vec![(0, 0)], 0);
    let mut after_block = false;
    for (at, token) in tokens(text) {
        let (current, longest) = levels.last_mut()?;
        if matches!(token, "," | ";") || std::mem::take(&mut after_block) && token != "else" {
            *longest = (*longest).max(*current);
            depth -= std::mem::take(current);
        }
        *current += 1;
        depth += 1;
        match token {
            "(" | "[" | "{" => levels.push((0, 0)),
            ")" | "]" | "}" if levels.len() > 1 => {
                let (current, longest) = levels.pop()?;
                // What follows a block is beside it, but what follows a bracket may be above it.
                let inner = if token == "}" { 0 } else { current.max(longest) };
                levels.last_mut()?.0 += inner;
                (depth, after_block) = (depth - current + inner, token == "}");
            }
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Some(at);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_subgroups_directive_is_blanked() {
        for (text, expected) in [
            ("enable subgroups;\nenable f16;", "                 \nenable f16;"),
            ("enable f16, subgroups;", "enable f16,          ;"),
            ("enable subgroups, /* é */ f16;", "enable            /* é */ f16;"),
            ("// enable subgroups;\nvar subgroups: u32;", "// enable subgroups;\nvar subgroups: u32;"),
        ] {
            assert_eq!(screen("k", text).unwrap(), expected);
        }
    }
}
