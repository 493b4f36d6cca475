# Prints the fields of `locate.Julia`.
library = abspath(Libc.Libdl.dlpath("libjulia"))
image = only(flag[3:end] for flag in Base.julia_cmd().exec if startswith(flag, "-J"))
join(stdout, (VERSION, Sys.BINDIR, library, image), '\0')
