//! Estimates the memory that JSON takes once it is parsed, which can be a hundred times its length.

/// A map allocates room for eleven entries at its first.
const OBJECT: u64 = 640;
/// An array allocates room for four items at its first.
const ARRAY: u64 = 128;
/// An item or an entry takes this much, with the spare room of what holds it and the least that a string allocates.
const ITEM: u64 = 96;

/// This writer counts the arrays and objects in the JSON that it is given. It does not check the syntax.
#[derive(Default)]
pub struct JsonSize {
    pub length: u64,
    /// The bytes of one parsed tree, without those of its strings.
    pub tree: u64,
    is_in_string: bool,
    is_escaped: bool,
    previous: u8,
}

impl JsonSize {
    pub fn of(json: &[u8]) -> Self {
        let mut size = Self::default();
        size.add(json);
        size
    }

    fn add(&mut self, json: &[u8]) {
        self.length += json.len() as u64;
        for byte in json {
            if self.is_in_string {
                self.is_in_string = self.is_escaped || *byte != b'"';
                self.is_escaped = !self.is_escaped && *byte == b'\\';
                continue;
            }

            match (self.previous, *byte) {
                (b'{', b'}') => self.tree -= OBJECT,
                (_, b'{') => self.tree += OBJECT,
                (_, b'[') => self.tree += ARRAY,
                (_, b',') => self.tree += ITEM,
                (_, b'"') => self.is_in_string = true,
                _ => {}
            }
            self.previous = *byte;
        }
    }
}

impl std::io::Write for JsonSize {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn no_string_hides_or_adds_structure_wherever_the_text_is_cut(text in r#"[\\"{}\[\],a\n]*"#, cut: prop::sample::Index) {
            let json = json!([{&text: text}, {}, [0]]).to_string();
            let (first, second) = json.as_bytes().split_at(cut.index(json.len()));
            let mut size = JsonSize::of(first);
            size.add(second);
            prop_assert_eq!((size.tree, size.length), (2 * ARRAY + OBJECT + 2 * ITEM, json.len() as u64));
        }
    }
}
