//! Shell, file and process tools for any language model.
