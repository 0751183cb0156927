# What an enclave's file system holds. copy_bom adds the libraries that the programs load.
targets:
  - target: /
    mkdirs: [dev, etc, lib64, node, proc, sys, tmp]
  - target: /bin
    copy:
      - dirs: [programs/]
