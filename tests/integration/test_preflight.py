import subprocess
import sys

from tests.helpers.searches import ROOT


def test_checks_and_production_code_load_neither_ray_nor_torch(tmp_path):
    (tmp_path / "best_config.yaml").write_text("rate: 1.0e-05")
    code = f"""if True:
        import sys, tuner
        from tuner.run import Options, dry_run
        assert tuner.load_best({str(tmp_path)!r}) == {{"rate": 1e-5}}
        tuner.report(wer=1)
        dry_run("search_spaces/quickstart.yaml", Options())
        assert not {{"ray", "torch", "optuna"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
