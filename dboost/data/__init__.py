"""From a source of rows to bins: storage, schema, survey and binning."""
