//! Internal to Outboard: neutral messages and the codecs of model providers.
