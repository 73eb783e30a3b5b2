def write_run_report(outcome, summary, folder):
    pass
