//! A matrix from a band or a stencil has its entries on few diagonals. A byte then says which, in place of a column.

use std::collections::HashMap;

use super::csr::Csr;

/// With its padding, the table is a whole number of binding alignments.
pub(super) const MOST: usize = 255;

pub(super) struct Diagonals {
    /// Each diagonal's column less its row, which may wrap.
    pub table: [u32; MOST],
    pub codes: Vec<u8>,
}

impl Diagonals {
    pub fn of(csr: &Csr) -> Option<Self> {
        let (mut table, mut codes, mut known) = ([0; MOST], Vec::new(), HashMap::new());
        for row in 0..csr.shape[0] {
            let columns = &csr.columns[csr.row(row)];
            for column in columns {
                let diagonal = column.wrapping_sub(row as u32);
                // Most rows are like the one before.
                let above = codes.len().checked_sub(columns.len()).map(|at| codes[at]);
                let code =
                    above.filter(|&code: &u8| table[usize::from(code)] == diagonal).unwrap_or_else(|| {
                        let next = known.len() as u8;
                        *known.entry(diagonal).or_insert(next)
                    });
                *table.get_mut(usize::from(code))? = diagonal;
                codes.push(code);
            }
        }
        codes.resize(csr.columns.len(), 0);
        Some(Self { table, codes })
    }
}
