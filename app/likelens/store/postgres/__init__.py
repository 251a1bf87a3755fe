"""The store on PostgreSQL with pgvector, which any number of replicas share."""
