"""The ports to a store, for S3 of any maker. A gate imports only `downloads`, which does without boto3."""
