"""The text formats: CSV, TSV and ECSV in `delimited`, and JSON in `jsonl`.

A text file tells neither its length nor its types before it is read to the end, so a job converts it to Parquet once.
`text_files` has what both readers share. The `csv_*` and `json_*` modules are the steps of each.
"""
