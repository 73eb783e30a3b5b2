# Workers as SLURM jobs; the scheduler runs where you start the command. Needs `pip install 'daskgmm[jobqueue]'`.
cluster: dask_jobqueue.SLURMCluster
options:
  # queue: compute
  # account: my-project
  # interface: ib0  # The network on which the nodes reach the scheduler.
  cores: 8  # Of each job.
  memory: 16GB
  processes: 1
  walltime: "01:00:00"
  log_directory: dask-logs
  security: true  # TLS, with a certificate made for this run.
  shared_temp_directory: $HOME  # The nodes read the certificate here; it is deleted afterwards.
  scheduler_options:
    dashboard_address: 127.0.0.1:8787
  job_script_prologue:  # Reuse freed memory, which makes reading faster.
    - export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728 MALLOC_ARENA_MAX=2
  worker_extra_args:
    - --lifetime=55m  # Hand the work over before the walltime ends.
    - --lifetime-stagger=3m
    - --no-dashboard
    - --dashboard-address=127.0.0.1:0
adapt:  # Unlike `scale`, this replaces the jobs that expire.
  minimum_jobs: 4
  maximum_jobs: 4
wait: 2 hours  # Give up after this long with no job running.
