berth_add_backend(cpu cpu_backend.cc cpu_memory.cc cpu_stream.cc)
