from tests.ascend import graphs
from tests.manual import desk
from truebox.demo import MODEL
from truebox.demo.scenes import write_scenes
from truebox.recipe import Preprocessing


def test_the_manual_s_commands_work(cann, cli, warm, bundle, tmp_path):
    desk.lay_out(tmp_path, bundle)
    write_scenes(tmp_path / "photos", 60)  # enough for the margin, with NV12
    aipp = graphs.aipp_text("nv12", Preprocessing(tensor="images", size=(128, 128)))
    graphs.compiled(tmp_path, MODEL, "Ascend310P3", "images:1,3,128,128;orig_target_sizes:1,2", aipp=aipp)
    with desk.seated(tmp_path, warm):
        for arguments in desk.commands("ascend"):
            ours = "'images:-1,3,128,128;orig_target_sizes:-1,2'"  # the manual's model is a YOLO
            desk.type_in(cli, [word.replace("images:-1,3,640,640", ours) for word in arguments])
