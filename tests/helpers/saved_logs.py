"""A compiler's output as terminals, CI systems and notebooks save it. Each form takes text and gives bytes."""

import json
import textwrap


def by_line(template, ending="\n"):
    return lambda text: "".join(template.format(line) + ending for line in text.splitlines()).encode()


def between(before, form, after=""):
    return lambda text: before.encode() + form(text) + after.encode()


def cut_at(width, form=str.encode):
    """As a terminal wraps, in mid-word. Copying drops the spaces at a line's end."""

    def saved(text):
        lines = form(text).decode().splitlines()
        return "\n".join(line[at : at + width].rstrip() for line in lines for at in range(0, len(line), width)).encode()

    return saved


def filled_to(width):
    return lambda text: "\n".join(textwrap.fill(line, width) for line in text.splitlines()).encode()


def notebook(indent):
    def saved(text):
        output = {"output_type": "stream", "name": "stdout", "text": text.rstrip().splitlines(keepends=True)}
        cell = {"cell_type": "code", "source": ["!edgetpu_compiler -s model.tflite"], "outputs": [output]}
        return json.dumps({"cells": [cell], "nbformat": 4}, indent=indent).encode()

    return saved


def docker_json(text):
    return "\n".join(json.dumps({"log": f"{line}\n", "stream": "stdout"}) for line in text.splitlines()).encode()


STAMP = "2026-01-02T03:04:05.678901Z"

# Not even the lines that the reader does not know are changed by these.
LOSSLESS = {
    "plain": str.encode,
    "crlf": by_line("{}", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "colours": by_line("\x1b[1;31m{}\x1b[0m"),
    "tput": by_line("\x1b]0;me@host: ~\x07{}\x1b(B\x1b[m"),
    "github": by_line(STAMP + " {}"),
    "gitlab": by_line(STAMP + " 01O {}"),
    "jenkins": by_line("[03:04:05] {}"),
    "jenkins pipeline": by_line(f"[{STAMP}] {{}}"),
    "docker": by_line("#12 3.456 {}"),
    "docker in github": by_line(STAMP + " #12 3.456 {}"),
    "quoted": by_line("> {}"),
    "indented": by_line("    {}"),
    "browser": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
}
WITH_NOISE = {
    "compose": by_line("compiler-1  | INFO 42 {}"),
    "gh run view": by_line(f"build\tCompile\t{STAMP} {{}}"),
    "syslog": by_line("Jan 02 03:04:05 host compile[123]: {}"),
    "gitlab section": between("section_start:1:build\r\x1b[0K", str.encode, "\nsection_end:2:build\r\x1b[0K\n"),
    "shell": between("```\n$ edgetpu_compiler -s model.tflite\n", str.encode, "\n$ ls\nmodel.tflite\n```\n"),
    "terminal of 80": cut_at(80),
    "terminal of 120": cut_at(120),
    "terminal of 64": cut_at(64),
    "github in a terminal": cut_at(100, by_line(STAMP + " {}")),
    "mail": filled_to(72),
    "jupyter": notebook(1),
    "colab": notebook(None),
    "docker json": docker_json,
    "printed bytes": lambda text: f"CompletedProcess(returncode=0, stdout={text.encode()!r}, stderr=b'')".encode(),
}
