//! Whether text makes sense as Windows-1252.
//!
//! `chardetng` always names an encoding, however little it has to go by: it reads `£5` as `Ł5` and `naïve` as
//! `naīve`. Of 1,000 one-line Western European messages it misread 74, and with this check none. Its own hint for
//! Western domains misread 41% of 30-line texts in other languages, against 0.4% here.

use encoding_rs::{Encoding, WINDOWS_1252};

use super::detect::high_bytes;

/// The letters beyond ASCII of French, German and Nordic, Spanish and Catalan, Portuguese, Italian, Dutch,
/// Icelandic and Estonian.
const WESTERN: &[&str] = &[
    "àâæçéèêëîïôœùûüÿ",
    "äöüßåæøé",
    "áéíóúñüàèòïç",
    "áàâãçéêíóôõúü",
    "àèéìíòóùú",
    "áéíóúèëïöü",
    "áðéíóúýþæöø",
    "õäöüšž",
];
/// Those of Polish, Czech, Slovak, Hungarian, Romanian, Croatian, Turkish, Lithuanian and Latvian.
const OTHER_LATIN: &[&str] = &[
    "ąćęłńóśźż",
    "áčďéěíňóřšťúůýž",
    "áäčďéíĺľňóôŕšťúýž",
    "áéíóöőúüű",
    "ăâîşţ",
    "čćđšž",
    "âçğıiöşü",
    "ąčęėįšųūž",
    "āčēģīķļņšūž",
];
/// Signs that may stand between two letters, and more that may stand before one.
const JOINERS: &str = "’‘´·–—…•×°«»“”„®™\u{a0}\u{ad}";
const OPENERS: &str = "¿¡‚‹›£€¥§©¶±";

/// Whether there is reason to believe the detector's guess. `words` are all different.
pub(super) fn is_less_likely_than(guess: &'static Encoding, words: &[&[u8]]) -> bool {
    let (mut as_western, mut as_guessed) = (String::new(), String::new());
    // These count the words that read differently in the two.
    let (mut disputed, mut with_letters, mut odd, mut odd_bytes) = (0, 0, 0, 0);
    for bytes in words.iter().filter(|word| !is_list_of_letters(word)) {
        let [word, other] = [WINDOWS_1252, guess].map(|it| it.decode_without_bom_handling(bytes).0);
        if word != other {
            disputed += 1;
            with_letters += usize::from(word.contains(is_accented));
            if !is_plausible(&word) {
                odd += 1;
                odd_bytes += high_bytes(bytes);
            }
        }
        as_western += &word;
        as_guessed += &other;
    }
    let (enough_words, enough_odd_bytes) =
        match (fits_one(WESTERN, &as_western), mostly_fits_one(OTHER_LATIN, &as_guessed)) {
            (false, true) => (3, 2),
            (true, true) => (6, 2),
            (_, false) => (24, 3),
        };
    with_letters >= enough_words
        || odd_bytes >= enough_odd_bytes && 4 * odd >= disputed
        || as_western.contains(char::is_control) && !as_guessed.contains(char::is_control)
}

/// Code that strips accents has strings such as `ÀÁÂÃÄÅ`.
fn is_list_of_letters(word: &[u8]) -> bool {
    let steps =
        word.array_windows().filter(|&&[a, b]| a >= 0xc0 && a.checked_add(1) == Some(b)).count();
    steps >= 3 && 2 * steps > high_bytes(word)
}

fn fits_one(alphabets: &[&str], text: &str) -> bool {
    alphabets.iter().any(|alphabet| letters_outside(alphabet, text) == 0)
}

/// A longer text has a foreign name or two.
fn mostly_fits_one(alphabets: &[&str], text: &str) -> bool {
    let allowed = letters_outside("", text) / 12;
    alphabets.iter().any(|alphabet| letters_outside(alphabet, text) <= allowed)
}

fn letters_outside(alphabet: &str, text: &str) -> usize {
    let small = |letter: char| letter.to_lowercase().next().unwrap_or(letter);
    text.chars().filter(|&it| is_accented(it) && !alphabet.contains(small(it))).count()
}

fn is_plausible(word: &str) -> bool {
    let is_letter = |it: char| it.is_ascii_alphabetic() || is_accented(it);
    let is_sign = |it: char| !it.is_ascii() && !is_accented(it);
    let characters: Vec<_> = format!(" {word} ").chars().collect();
    let is_in_place = |&[before, it, after]: &[char; 3]| match it {
        _ if !is_sign(it) || JOINERS.contains(it) => true,
        _ if it.is_control() => false,
        'µ' | 'ª' | 'º' => !is_accented(before) && after.is_ascii(),
        _ if OPENERS.contains(it) => {
            !(is_accented(before) || is_letter(before) && is_letter(after))
        }
        _ => !is_accented(before) && !is_letter(after),
    };
    word.split(|it: char| it.is_ascii() && !is_letter(it)).all(|part| fits_one(WESTERN, part))
        && characters.array_windows().all(is_in_place)
}

fn is_accented(character: char) -> bool {
    !character.is_ascii() && character.is_alphabetic() && !"µªºˆ".contains(character)
}

/// Whether all that looks like UTF-8 is a last letter with its punctuation, as in `Fuß“` or `café »`.
pub(super) fn is_utf8_by_chance(words: &[u8]) -> bool {
    words.utf8_chunks().all(|chunk| {
        let text = chunk.valid();
        text.char_indices().filter(|(_, it)| !it.is_ascii()).all(|(at, it)| {
            let bytes = &text.as_bytes()[at..][..it.len_utf8()];
            let rest = WINDOWS_1252.decode_without_bom_handling(&bytes[1..]).0;
            // These start Latin letters and common signs in UTF-8, and seldom end a word in Windows-1252.
            !matches!(bytes[0], 0xc2..=0xc5 | 0xe2) && rest.chars().all(|it| JOINERS.contains(it))
        })
    })
}
