//! Turns a file's bytes into text piece by piece, the same way for reading and for searching.

/// As in git, a file is binary if it has a NUL this near its start.
const BINARY_WITHIN: usize = 8000;

/// The decoder reads UTF-8, or UTF-16 with a byte order mark. Any other byte becomes U+FFFD.
pub struct TextDecoder {
    decoder: encoding_rs::Decoder,
    decoded_bytes: usize,
    pub is_binary: bool,
    pub has_undecodable: bool,
}

impl Default for TextDecoder {
    fn default() -> Self {
        Self { decoder: encoding_rs::UTF_8.new_decoder(), decoded_bytes: 0, is_binary: false, has_undecodable: false }
    }
}

impl TextDecoder {
    /// Nothing may follow the piece that `is_last`.
    pub fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        let capacity = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
        let mut text = String::with_capacity(capacity);
        let (_, _, has_replaced) = self.decoder.decode_to_string(bytes, &mut text, is_last);
        self.has_undecodable |= has_replaced;

        let left_to_check = BINARY_WITHIN.saturating_sub(self.decoded_bytes);
        self.is_binary |= text.bytes().take(left_to_check).any(|byte| byte == 0);
        self.decoded_bytes += text.len();
        text
    }
}
