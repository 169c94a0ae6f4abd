"""EncodeRows: validates rows, encodes them as sorted runs of records, and accounts for every row."""
