"""What a fitted model says about rows: components, densities, anomalies and filled gaps."""
